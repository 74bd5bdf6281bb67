package e2e

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

var shared struct {
	once    sync.Once
	cluster *cluster.Cluster
	err     error
}

func TestMain(m *testing.M) {
	code := m.Run()
	if shared.cluster != nil {
		if err := shared.cluster.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "close the shared cluster:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// sharedCluster has two apiservers, and is for tests that inject no fault. Keep to a newNamespace and a newUser.
func sharedCluster(tb testing.TB) *cluster.Cluster {
	tb.Helper()
	shared.once.Do(func() {
		shared.cluster, shared.err = cluster.Start(context.Background(), cluster.Options{APIServers: 2})
	})
	must(tb, shared.err)
	return shared.cluster
}

// borrowCluster is the shared cluster for a test that injects faults into its relays, which are healed afterwards.
// A test that stops a server or touches etcd needs its own cluster.New.
func borrowCluster(tb testing.TB) *cluster.Cluster {
	tb.Helper()
	// Setenv refuses to run in a parallel test, and so makes sure that no other test is running.
	tb.Setenv("CLUSTER_BORROWED_BY", tb.Name())
	c := sharedCluster(tb)
	tb.Cleanup(func() { must(tb, c.Heal(context.Background())) })
	return c
}

// startPawl runs "pawl serve" with an administrator's kubeconfig until the test ends. pawltest.New offers more choices.
func startPawl(tb testing.TB, upstreams []cluster.Endpoint, flags ...string) *pawltest.Pawl {
	tb.Helper()
	return pawltest.New(tb, pawltest.Options{Upstreams: upstreams, Flags: flags})
}

// balance puts a TCP balancer in front of endpoints until the test ends.
func balance(tb testing.TB, backends ...cluster.Endpoint) *cluster.Balancer {
	tb.Helper()
	balancer, err := cluster.StartBalancer(backends...)
	must(tb, err)
	tb.Cleanup(balancer.Close)
	return balancer
}

// eachTopology runs a test on a pawl that knows each apiserver by name, then on one that knows only a balancer.
func eachTopology(t *testing.T, c *cluster.Cluster, test func(t *testing.T, upstreams []cluster.Endpoint)) {
	t.Helper()
	t.Run("named", func(t *testing.T) { test(t, c.Endpoints()) })
	t.Run("balanced", func(t *testing.T) { test(t, []cluster.Endpoint{balance(t, c.Endpoints()...).Endpoint}) })
}

var usersTaken atomic.Int64

// newUser is a user that no other test has, and so a session of its own, with the given rights in every namespace.
func newUser(tb testing.TB, c *cluster.Cluster, rules ...rbacv1.PolicyRule) cluster.Credential {
	tb.Helper()
	// From the top, which leaves the low numbers to tests with a cluster of their own.
	user := cluster.User(cluster.Users - int(usersTaken.Add(1)))
	if len(rules) > 0 {
		grant(tb, c, user, rules...)
	}
	return user
}

// allRights is every verb on every resource.
var allRights = cluster.Rule("*", "*", "*")

// grant gives rights in every namespace.
func grant(tb testing.TB, c *cluster.Cluster, to cluster.Credential, rules ...rbacv1.PolicyRule) {
	tb.Helper()
	_, err := c.Grant(tb.Context(), to, "", rules...)
	must(tb, err)
}

// newNamespace creates a namespace that no other test has.
func newNamespace(tb testing.TB, c *cluster.Cluster) string {
	tb.Helper()
	created, err := c.APIServers[0].Client(cluster.Admin).CoreV1().Namespaces().Create(tb.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	must(tb, err)
	return created.Name
}

// must ends the test on an error.
func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// eventually repeats check until it passes, and ends the test if two minutes are not enough.
func eventually(tb testing.TB, check func(ctx context.Context) error) {
	tb.Helper()
	must(tb, process.Poll(tb.Context(), check))
}

// concurrently runs a subtest for each case, all at once, and waits for them. It is for cases that mostly wait, which
// t.Parallel would run only as many at a time as there are cores.
func concurrently[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	t.Helper()
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}
