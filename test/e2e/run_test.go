package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// A new user's first command, with no flags: a copy of pawl, away from the checkout, in an empty home directory.
func TestRunKubectlGetPods(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	namespace := newNamespace(t, c)
	connect(t, c.APIServers[0].Endpoint, cluster.Admin).succeed(t, post("/api/v1/namespaces/"+namespace+"/pods", stepPod(0, "")))

	home := t.TempDir()
	must(t, c.APIServers[0].WriteKubeconfig(filepath.Join(home, ".kube", "config"), cluster.Admin))
	built, err := pawltest.Binary(t.Context())
	must(t, err)
	installed := filepath.Join(home, "pawl")
	must(t, process.Command(t.Context(), "cp", built, installed).Run())
	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)
	must(t, os.Symlink(kubectl, filepath.Join(home, "kubectl")))

	var log strings.Builder
	run := process.Command(t.Context(), installed, "run", "--", "kubectl", "get", "pods", "-n", namespace, "-v=8")
	run.Dir, run.Env, run.Stderr = home, []string{"HOME=" + home, "PATH=" + home}, &log
	table, err := run.Output()
	if err != nil || !strings.Contains(string(table), "subject") || !strings.Contains(string(table), "Pending") {
		t.Errorf("kubectl printed %q (%v), want the pending pod\n%s", table, err, &log)
	}
	if !strings.Contains(log.String(), "Pawl-Read") {
		t.Errorf("kubectl's requests did not go through pawl:\n%s", &log)
	}
}
