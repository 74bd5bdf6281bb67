package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func TestCacheKeepsLostObjectsForKubectlApply(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	server, s := c.APIServers[0].Endpoint, newSubject(t, c, 0)
	snapshot, err := c.Etcd.Snapshot(t.Context())
	must(t, err)

	pawl := startPawl(t, c.Endpoints(), "--cache=configmaps,secrets")
	// The restore makes this client old, and kubectl would wait with it if they shared an address.
	through, secrets := connect(t, pawl.From(1), cluster.Admin), "/api/v1/namespaces/"+s.namespace+"/secrets"
	through.succeed(t, stepPatch(s.path, 1))
	through.succeed(t, post(s.collection, `{"metadata": {"name": "vanished"}, "data": {"key": "precious"}}`))
	through.succeed(t, post(secrets, `{"metadata": {"name": "hidden"}, "stringData": {"key": "value"}}`))
	awaitCached(t, through, rawRequest{path: s.collection, accept: acceptProtobuf})
	awaitCached(t, through, rawRequest{path: secrets})

	must(t, c.Etcd.Restore(t.Context(), snapshot))
	must(t, c.RestartAPIServers(t.Context()))
	var manifests string
	eventually(t, func(ctx context.Context) (err error) {
		if manifests, err = pawl.Ask(ctx, "incidents", "export", "1", "--manifests"); err == nil && manifests == "" {
			err = os.ErrNotExist
		}
		return err
	})
	if strings.Contains(manifests, "hidden") {
		t.Errorf("a Secret was exported:\n%s", manifests)
	}
	if answer := through.do(t, rawRequest{path: s.collection + "?resourceVersion=0", accept: acceptProtobuf}); answer.code != http.StatusServiceUnavailable {
		t.Errorf("behind the fence: %s", answer)
	}
	_, err = pawl.Ask(t.Context(), "incidents", "ack", "1")
	must(t, err)
	direct, list := connect(t, server, cluster.Admin), rawRequest{path: s.collection, accept: acceptProtobuf}
	must(t, cacheDiff(direct.succeed(t, list), awaitCached(t, through, list)))
	awaitStep(t, direct, s.path, 0)

	dir := t.TempDir()
	file := filepath.Join(dir, "lost.yaml")
	must(t, os.WriteFile(file, []byte(manifests), 0o600))
	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)
	if out, err := process.Command(t.Context(), kubectl, "apply", "-f", file, "--kubeconfig="+pawl.OwnerKubeconfig, "--cache-dir="+dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, out, manifests)
	}
	awaitStep(t, direct, s.path, 1)
	if answer := direct.succeed(t, rawRequest{path: s.collection + "/vanished"}); !strings.Contains(string(answer.body), "precious") {
		t.Error(answer)
	}
}
