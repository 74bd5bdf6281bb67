package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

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

func TestRunServesTheContextsOfItsClusterAndUserByName(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	u, s := newCLIUser(t, c.APIServers[0].Endpoint), newSubject(t, c, 0)
	config, err := clientcmd.LoadFromFile(u.kubeconfig)
	must(t, err)
	current := config.Contexts[config.CurrentContext]
	config.Contexts["team"] = &clientcmdapi.Context{Cluster: current.Cluster, AuthInfo: current.AuthInfo, Namespace: s.namespace}
	config.Contexts["prod"] = &clientcmdapi.Context{Cluster: "prod", AuthInfo: current.AuthInfo, Namespace: s.namespace}
	config.Clusters["prod"] = config.Clusters[current.Cluster] // If it were used, it would answer.
	must(t, clientcmd.WriteToFile(*config, u.kubeconfig))

	get := func(args ...string) pawltest.Result {
		return u.pawl(t, append([]string{"run", "--", u.kubectl, "get", "configmap", "subject", "-o", "name"}, args...)...)
	}
	wantOutput(t, get("--context", config.CurrentContext, "-n", s.namespace), 0, "configmap/subject")
	wantOutput(t, get("--context", "team"), 0, "configmap/subject")
	wantOutput(t, get("--context", "prod"), 1, "prod", "pawl run --context NAME")
}

func TestRunSaysWhenItsCommandGoesRoundIt(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, sharedCluster(t).APIServers[0].Endpoint)
	wantOutput(t, u.pawl(t, "run", "--", u.kubectl, "--kubeconfig="+u.kubeconfig, "get", "namespace", "default", "-o", "name"),
		0, "namespace/default", "no request of the command has come through pawl")
}

func TestRunEndsAtOnceForACertificateThatItCannotTrust(t *testing.T) {
	t.Parallel()
	server := sharedCluster(t).APIServers[0].Endpoint
	server.CA = cluster.NewCA("another").Cert
	u := newCLIUser(t, server)
	wantOutput(t, u.pawl(t, "run", "--", "sleep", "600"), 1, "certificate signed by unknown authority", "certificate-authority")

	// An outage may pass, so the command runs.
	var down string
	must(t, process.FreeAddrs(&down))
	wantOutput(t, newCLIUser(t, cluster.Endpoint{URL: "https://" + down}).pawl(t, "run", "--", "sh", "-c", "sleep 2; exit 7"), 7)
}
