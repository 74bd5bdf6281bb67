package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// k8ssandra-operator#1752. A stand-in writes the list: a real apiserver would need gigabytes for it.
func TestCacheStreamsSecretsAndKeepsNone(t *testing.T) {
	t.Parallel()
	const clients, memory, secret = 5, 256 << 20, "open-sesame!"
	secrets := scaledForRace(300)
	c := sharedCluster(t)
	collection := "/api/v1/namespaces/" + newNamespace(t, c) + "/secrets"
	user, direct := newUser(t, c, cluster.Rule("list", "", "secrets")), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	item, err := (&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Data: map[string][]byte{"key": bytes.Repeat([]byte(secret), 1<<20/len(secret))}}).Marshal()
	must(t, err)
	format := wire.Format{Encoding: wire.Protobuf, List: wire.Type{APIVersion: "v1", Kind: "SecretList"}}
	item = format.AppendItem(nil, item, true)
	head, tail := format.ListEnds("", revisionOf(t, direct.succeed(t, rawRequest{path: collection})), secrets*len(item))
	upstream := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.URL.Path != collection || r.Header.Get("Accept") != acceptProtobuf {
			forward.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", acceptProtobuf)
		_, _ = w.Write(head)
		for range secrets {
			_, _ = w.Write(item)
		}
		_, _ = w.Write(tail)
	})
	state := t.TempDir()
	pawl := pawltest.New(t, pawltest.Options{
		Upstreams: []cluster.Endpoint{upstream.Endpoint}, StateDir: state,
		Flags: []string{"--cache=auto", "--audit-log-path=" + filepath.Join(state, "audit.log")},
	})

	var readers errgroup.Group
	for range clients {
		client := connect(t, pawl.Endpoint, user)
		readers.Go(func() error {
			response, err := client.open(t.Context(), rawRequest{path: collection, accept: acceptProtobuf})
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if size, err := io.Copy(io.Discard, response.Body); err != nil || int(size) != len(head)+secrets*len(item)+len(tail) {
				return fmt.Errorf("%s, %d bytes: %w", response.Status, size, err)
			}
			return nil
		})
	}
	// The race detector multiplies resident memory, so "make test-versions" runs this test again without it.
	if growth := peakGrowth(t, pawl, readers.Wait); growth > memory*3/4 && !binaries.RaceDetector() {
		t.Errorf("pawl grew by %d MB", growth>>20)
	}

	metrics, err := pawl.Scrape(t.Context(), "/metrics")
	must(t, err)
	pawl.Stop()
	kept := map[string]string{"the log": pawl.Log(), "the metrics": metrics}
	must(t, filepath.WalkDir(state, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a directory has none
		kept[path] = string(content)
		return err
	}))
	for place, content := range kept {
		for _, text := range []string{secret, base64.StdEncoding.EncodeToString([]byte(secret)), user.Token} {
			if strings.Contains(content, text) {
				t.Errorf("%s holds %q", place, text)
			}
		}
	}
}

// peakGrowth returns how far pawl's resident memory rose while work ran.
func peakGrowth(t *testing.T, pawl *pawltest.Pawl, work func() error) (growth int64) {
	t.Helper()
	before, err := pawl.Usage()
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			must(t, err)
			return growth
		case <-time.After(20 * time.Millisecond):
			now, err := pawl.Usage()
			must(t, err)
			growth = max(growth, now.Memory-before.Memory)
		}
	}
}
