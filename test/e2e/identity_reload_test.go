package e2e

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// replaceFile changes a file in one step, as a kubelet does with a mounted Secret.
func replaceFile(t *testing.T, file string, content []byte) {
	t.Helper()
	must(t, os.WriteFile(file+".new", content, 0o600))
	must(t, os.Rename(file+".new", file))
}

// capsule-proxy#565: a proxy reads its files once, and fails when they are rotated.
// TestGuaranteeReadsShowOwnWrites shows that a floor outlives a client's token.
func TestFilesReloadUnderLoad(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	var tokensSeen sync.Map
	upstream := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		tokensSeen.Store(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), true)
		forward.ServeHTTP(w, r)
	})
	oldToken, newToken := newUser(t, c, allRights), newUser(t, c, allRights)
	oldServingCA, newServingCA, newUpstreamCA := cluster.NewCA("old"), cluster.NewCA("new"), cluster.NewCA("upstream")

	dir := t.TempDir()
	tokenFile, caFile, kubeconfigFile := filepath.Join(dir, "token"), filepath.Join(dir, "ca.crt"), filepath.Join(dir, "kubeconfig")
	replaceFile(t, tokenFile, []byte(oldToken.Token))
	replaceFile(t, caFile, c.CA.Cert)
	kubeconfig := cluster.Endpoint{URL: upstream.URL}.Kubeconfig(cluster.Anonymous)
	kubeconfig.AuthInfos["test"].TokenFile, kubeconfig.Clusters["test"].CertificateAuthority = tokenFile, caFile
	must(t, clientcmd.WriteToFile(kubeconfig, kubeconfigFile))
	certFile, keyFile, err := oldServingCA.Server().Write(dir, "serving")
	must(t, err)
	pawl := pawltest.New(t, pawltest.Options{
		KubeconfigFile: kubeconfigFile,
		Flags:          []string{"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile},
	})

	// This connection is made with the old certificate and must outlive it.
	owner := connect(t, cluster.Endpoint{URL: pawl.URL, CA: oldServingCA.Cert}, pawl.Owner)
	read := rawRequest{path: "/api/v1/namespaces/default"}
	owner.succeed(t, read)
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if _, err := owner.ok(ctx, read); err != nil && ctx.Err() == nil {
				t.Errorf("under load: %v", err)
				return
			}
		}
	})

	replaceFile(t, caFile, slices.Concat(c.CA.Cert, newUpstreamCA.Cert))
	replaceFile(t, tokenFile, []byte(newToken.Token))
	serving := newServingCA.Server()
	replaceFile(t, certFile, serving.Cert)
	replaceFile(t, keyFile, serving.Key)

	trusting := connect(t, cluster.Endpoint{URL: pawl.URL, CA: newServingCA.Cert}, pawl.Owner)
	eventually(t, func(ctx context.Context) error {
		if _, seen := tokensSeen.Load(newToken.Token); !seen {
			return errors.New("pawl still sends its old token")
		}
		_, err := trusting.ok(ctx, read)
		return err
	})
	upstream.Present(newUpstreamCA.Server())
	upstream.Cut()
	owner.succeed(t, read)
}
