//go:build clients && linux

package deploy

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

const chart = "../../deploy/helm/pawl"

// A site is a cluster whose apiservers share one address, with the workload controllers and a node.
type site struct {
	*cluster.Cluster
	*node
	balancer    *cluster.Balancer
	controllers *process.Process
	admin       *kubernetes.Clientset
	kubeconfig  string
}

func newSite(t *testing.T, apiservers int) *site {
	t.Helper()
	c := cluster.New(t, cluster.Options{APIServers: apiservers})
	// The last apiserver never lags.
	healthy := c.APIServers[apiservers-1].Endpoint
	s := &site{Cluster: c, balancer: need(c.Balance())(t), admin: healthy.Client(cluster.Admin), kubeconfig: filepath.Join(c.Dir, "admin")}
	must(t, healthy.WriteKubeconfig(s.kubeconfig, cluster.Admin))
	s.controllers = need(c.StartControllerManager(t.Context(), healthy, "--controllers=statefulset,job,deployment,replicaset"))(t)
	s.node = newNode(t, s.balancer.Endpoint)
	return s
}

// newNamespace creates one that admits only pods of the restricted profile.
func (s *site) newNamespace(t *testing.T, name string) string {
	t.Helper()
	need(s.admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	return name
}

func (s *site) helm(t *testing.T, args ...string) string {
	t.Helper()
	return need(run(t, "", "helm", append(args, "--kubeconfig="+s.kubeconfig)...))(t)
}

// kubectl fails on an unknown field, and on a warning such as that of a broken security profile.
func (s *site) kubectl(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	args = append(args, "--kubeconfig="+s.kubeconfig, "--cache-dir="+filepath.Join(s.Dir, "kubectl"), "--warnings-as-errors")
	return need(run(t, stdin, s.images["kubectl"].file, args...))(t)
}

// run returns a program's output.
func run(t *testing.T, stdin, program string, args ...string) (string, error) {
	t.Helper()
	cmd := process.Command(t.Context(), program, args...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(os.Environ(), "HELM_CACHE_HOME="+t.TempDir())
	return process.Output(cmd)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// need is must for a call that has a result: need(os.ReadFile(name))(t).
func need[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func eventually(t *testing.T, check func(context.Context) error) {
	t.Helper()
	must(t, process.Poll(t.Context(), check))
}
