package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// rescueRestores are the two ways back. After a bumped one, apiservers drop the lost history by themselves.
var rescueRestores = map[string]func(context.Context, *cluster.Etcd, string) error{
	"plain": func(ctx context.Context, etcd *cluster.Etcd, snapshot string) error {
		return etcd.Restore(ctx, snapshot)
	},
	"bumped": func(ctx context.Context, etcd *cluster.Etcd, snapshot string) error {
		return etcd.RestoreBumped(ctx, snapshot, 1_000_000)
	},
}

// A rescueSite is a cluster with a snapshot, in which the ConfigMap "marker" shows the restore to any pawl that saw it change.
type rescueSite struct {
	*cluster.Cluster
	direct   rawClient
	snapshot string
}

const rescueMarker = "/api/v1/namespaces/default/configmaps/marker"

// newRescueSite calls before, if it is not nil, ahead of the snapshot.
func newRescueSite(tb testing.TB, options cluster.Options, before func(*rescueSite)) *rescueSite {
	tb.Helper()
	s := &rescueSite{Cluster: cluster.New(tb, options)}
	s.direct = connect(tb, s.APIServers[0].Endpoint, cluster.Admin)
	s.direct.succeed(tb, post(configMapsIn("default"), `{"metadata": {"name": "marker"}, "data": {"history": "restored"}}`))
	// An apiserver makes these soon after it is ready, and they would count among the lost.
	for _, path := range []string{
		"/api/v1/namespaces/default/services/kubernetes", configMapsIn("kube-system") + "/extension-apiserver-authentication",
		configMapsIn("kube-system") + "/kube-apiserver-legacy-service-account-token-tracking",
	} {
		eventually(tb, func(ctx context.Context) error {
			_, err := s.direct.ok(ctx, rawRequest{path: path})
			return err
		})
	}
	if before != nil {
		before(s)
	}
	var err error
	s.snapshot, err = s.Etcd.Snapshot(tb.Context())
	must(tb, err)
	return s
}

// mark changes the marker, and shows it to some pawls.
func (s *rescueSite) mark(tb testing.TB, pawls ...*pawltest.Pawl) {
	tb.Helper()
	s.direct.succeed(tb, rawRequest{method: "PATCH", path: rescueMarker, contentType: string(mergePatch), body: `{"data": {"history": "lost"}}`})
	for _, p := range pawls {
		connect(tb, p.Endpoint, cluster.Admin).succeed(tb, rawRequest{path: rescueMarker})
	}
}

// fill writes ConfigMaps straight into etcd, which is far quicker than an apiserver, and returns their collection.
func (s *rescueSite) fill(tb testing.TB, namespace string, count, size int) string {
	tb.Helper()
	s.direct.succeed(tb, post("/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, namespace)))
	var puts []clientv3.Op
	for i := range count {
		puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/configmaps/%s/lost-%05d", namespace, i), fmt.Sprintf(
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"lost-%05d","namespace":%q,"uid":"%s-%d","creationTimestamp":%q},"data":{"n":"%d","pad":%q}}`,
			i, namespace, namespace, i, time.Now().UTC().Format(time.RFC3339), i, strings.Repeat("x", size))))
	}
	for some := range slices.Chunk(puts, max(1, min(50, 1<<20/(size+1)))) {
		_, err := s.Etcd.Client.Txn(tb.Context()).Then(some...).Commit()
		must(tb, err)
	}
	eventually(tb, func(ctx context.Context) error {
		_, err := s.direct.ok(ctx, rawRequest{path: fmt.Sprintf("%s/lost-%05d?resourceVersion=0", configMapsIn(namespace), count-1)})
		return err
	})
	return configMapsIn(namespace)
}

// awaitRescueLog waits for a line of pawl's log, and notices it within milliseconds.
func awaitRescueLog(tb testing.TB, p *pawltest.Pawl, text string) {
	tb.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !strings.Contains(p.Log(), text); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("pawl's log lacks %q", text)
		}
	}
}

const (
	logFenced  = "went back from revision"
	logRescued = "rescue is over"
)

// An exported is what "incidents export 1 --manifests" gave.
type exported struct {
	pawltest.Result
	// objects are by "Kind/name".
	objects map[string]*unstructured.Unstructured
	order   []string
}

func exportManifests(tb testing.TB, p *pawltest.Pawl, flags ...string) exported {
	tb.Helper()
	result, err := pawltest.Run(tb.Context(), nil, append([]string{"incidents", "export", "1", "--manifests", "-o=json", "--state-dir=" + p.StateDir}, flags...)...)
	must(tb, err)
	e := exported{Result: result, objects: map[string]*unstructured.Unstructured{}}
	var list struct{ Items []*unstructured.Unstructured }
	if result.Stdout != "" {
		must(tb, json.Unmarshal([]byte(result.Stdout), &list))
	}
	for _, object := range list.Items {
		name := object.GetKind() + "/" + object.GetName()
		e.objects[name], e.order = object, append(e.order, name)
	}
	return e
}

// awaitWholeExport exports until the command succeeds.
func awaitWholeExport(tb testing.TB, p *pawltest.Pawl, flags ...string) (e exported) {
	tb.Helper()
	eventually(tb, func(context.Context) error {
		if e = exportManifests(tb, p, flags...); e.ExitCode != 0 {
			return fmt.Errorf("exit code %d: %s", e.ExitCode, e.Stderr)
		}
		return nil
	})
	return e
}

// wantFilled checks that the command succeeded with every object of a fill, each with its own content.
func (e exported) wantFilled(tb testing.TB, count int) {
	tb.Helper()
	whole := 0
	for i := range count {
		if object := e.objects[fmt.Sprintf("ConfigMap/lost-%05d", i)]; object != nil {
			if n, _, _ := unstructured.NestedString(object.Object, "data", "n"); n == fmt.Sprint(i) {
				whole++
			}
		}
	}
	if whole != count || e.ExitCode != 0 {
		tb.Errorf("the export has %d of %d objects, and exit code %d: %s", whole, count, e.ExitCode, e.Stderr)
	}
}

// shell runs a line as a person would, with pawl, and a kubectl that goes straight to the apiserver.
func (s *rescueSite) shell(t *testing.T, dir, line string) (string, error) {
	t.Helper()
	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)
	pawl, err := pawltest.Binary(t.Context())
	must(t, err)
	bin, kubeconfig := t.TempDir(), filepath.Join(dir, "kubeconfig")
	must(t, os.Symlink(kubectl, filepath.Join(bin, "kubectl")))
	must(t, os.Symlink(pawl, filepath.Join(bin, "pawl")))
	must(t, s.APIServers[0].WriteKubeconfig(kubeconfig, cluster.Admin))
	cmd := process.Command(t.Context(), "bash", "-o", "pipefail", "-c", line)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+filepath.Join(dir, "cache"))
	output, err := cmd.CombinedOutput()
	return string(output), err
}
