//go:build clients

package clients

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// A stage is two pawls in front of two apiservers, of which they prefer the one that lags.
type stage struct {
	*cluster.Cluster
	*pawltest.Replicas
	lagging, healthy *cluster.APIServer
	admin            *kubernetes.Clientset
}

func TestClients(t *testing.T) {
	c := cluster.New(t, cluster.Options{APIServers: 2})
	s := &stage{Cluster: c, lagging: c.APIServers[0], healthy: c.APIServers[1], admin: c.APIServers[1].Client(cluster.Admin)}
	s.Replicas = pawltest.NewReplicas(t, c, 2, "--drain-period=1s")

	s.lagging.Relay.Hold("/registry/configmaps", "/registry/secrets")
	var running sync.WaitGroup
	for name, test := range map[string]func(t *testing.T, namespace string){
		"kubectl":    s.testKubectl,
		"helm":       s.testHelm,
		"rotation":   s.testRotation,
		"javascript": s.testLibrary("node", "javascript/follow.js"),
		"python":     s.testLibrary("python3", "python/follow.py"),
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, s.newNamespace(t, name)) }) })
	}
	running.Wait()

	s.lagging.Relay.Delay(300 * time.Millisecond)
	t.Run("python with events first", s.testEventsFirst)

	s.lagging.Relay.Delay(2 * time.Second)
	t.Run("kube-controller-manager", func(t *testing.T) { s.testControllerManager(t, s.newNamespace(t, "controllers")) })
}

func (s *stage) newNamespace(t *testing.T, name string) string {
	t.Helper()
	_, err := s.admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(t, err)
	return name
}

// environment points a client at an endpoint, and away from the user's own files.
func environment(t *testing.T, to cluster.Endpoint) []string {
	t.Helper()
	home := t.TempDir()
	must(t, to.WriteKubeconfig(filepath.Join(home, "kubeconfig"), cluster.Admin))
	return []string{"KUBECONFIG=" + filepath.Join(home, "kubeconfig"), "KUBECACHEDIR=" + home, "HELM_CACHE_HOME=" + home}
}

// start runs a client until the test ends.
func start(t *testing.T, to cluster.Endpoint, program string, args ...string) *process.Process {
	t.Helper()
	p, err := process.Start(filepath.Join(t.TempDir(), "log"), environment(t, to), program, args...)
	must(t, err)
	t.Cleanup(p.Kill)
	return p
}

// runner returns a function that runs a client to its end, and returns its output.
func runner(t *testing.T, to cluster.Endpoint, program string, always ...string) func(args ...string) string {
	env := append(os.Environ(), environment(t, to)...)
	return func(args ...string) string {
		t.Helper()
		cmd := process.Command(t.Context(), program, slices.Concat(always, args)...)
		cmd.Env = env
		out, err := process.Output(cmd)
		must(t, err)
		return out
	}
}

// awaitOutput waits until a client has printed as many lines as want has, which must be those.
func awaitOutput(t *testing.T, p *process.Process, want ...string) {
	t.Helper()
	must(t, p.Await(t.Context(), func(context.Context) error {
		if strings.Count(p.Log(), "\n") < len(want) {
			return fmt.Errorf("want the lines %q", want)
		}
		return nil
	}))
	expect(t, p.Log(), strings.Join(want, "\n")+"\n")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
