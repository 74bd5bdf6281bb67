package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, through cluster.Endpoint, name string) {
	t.Helper()
	_, err := through.Client(cluster.Admin).CoreV1().ConfigMaps("default").Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	check(t, err)
}

func get(ctx context.Context, from cluster.Endpoint, as cluster.Credential, name, revision string) error {
	_, err := from.Client(as).CoreV1().ConfigMaps("default").Get(ctx, name, metav1.GetOptions{ResourceVersion: revision})
	return err
}

func awaitCached(t *testing.T, server *cluster.APIServer, name string) {
	t.Helper()
	check(t, process.Poll(t.Context(), func(ctx context.Context) error { return get(ctx, server.Endpoint, cluster.Admin, name, "0") }))
}

func TestCluster(t *testing.T) {
	c := cluster.New(t, cluster.Options{APIServers: 2})
	healthy, faulty := c.APIServers[0], c.APIServers[1]
	create(t, healthy.Endpoint, "first")
	awaitCached(t, faulty, "first")

	for name, fault := range map[string]func(){
		"held":        func() { faulty.Relay.Hold() },
		"held-by-key": func() { faulty.Relay.Hold("/registry/configmaps") },
		"delayed":     func() { faulty.Relay.Delay(time.Hour) },
		"partitioned": faulty.Relay.Partition,
	} {
		t.Run("a watch cache is stale while "+name, func(t *testing.T) {
			fault()
			create(t, healthy.Endpoint, name)
			awaitCached(t, healthy, name)
			if err := get(t.Context(), faulty.Endpoint, cluster.Admin, name, "0"); !apierrors.IsNotFound(err) {
				t.Errorf("get from the cache: %v, want not found", err)
			}
			if name != "partitioned" {
				check(t, get(t.Context(), faulty.Endpoint, cluster.Admin, name, ""))
			}
			faulty.Relay.Heal()
			awaitCached(t, faulty, name)
		})
	}

	t.Run("holding one key leaves other caches alone", func(t *testing.T) {
		faulty.Relay.Hold("/registry/secrets")
		defer faulty.Relay.Heal()
		create(t, healthy.Endpoint, "not-a-secret")
		awaitCached(t, faulty, "not-a-secret")
	})

	t.Run("quorum reads hang in a partition", func(t *testing.T) {
		faulty.Relay.Partition()
		defer faulty.Relay.Heal()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if err := get(ctx, faulty.Endpoint, cluster.Admin, "first", ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	})

	t.Run("credentials have only the rights granted", func(t *testing.T) {
		account, err := c.ServiceAccount(t.Context(), "default", "operator")
		check(t, err)
		for _, as := range []cluster.Credential{cluster.User(0), c.CA.Client("certified"), account} {
			if err := get(t.Context(), faulty.Endpoint, as, "first", ""); !apierrors.IsForbidden(err) {
				t.Errorf("%s: got %v, want forbidden", as.User, err)
			}
			_, err := c.Grant(t.Context(), as, "default", cluster.Rule("get", "", "configmaps"))
			check(t, err)
			check(t, get(t.Context(), faulty.Endpoint, as, "first", ""))
		}
	})

	t.Run("a custom resource is served once installed", func(t *testing.T) {
		widgets, err := c.InstallCRD(t.Context(), cluster.CRD("example.com", "Widget"))
		check(t, err)
		_, err = faulty.Dynamic(cluster.Admin).Resource(widgets).List(t.Context(), metav1.ListOptions{})
		check(t, err)
	})

	t.Run("the balancer takes turns and skips a dead apiserver", func(t *testing.T) {
		balancer, err := c.Balance()
		check(t, err)
		connectTwice := func(wantHealthy int) {
			t.Helper()
			for range 2 {
				check(t, get(t.Context(), balancer.Endpoint, cluster.Admin, "first", ""))
			}
			if _, total := balancer.Connections(healthy.Endpoint); total != wantHealthy {
				t.Errorf("the first apiserver has had %d connections, want %d", total, wantHealthy)
			}
		}
		connectTwice(1)
		balancer.Pin(faulty.Endpoint)
		connectTwice(1)
		balancer.Pin()
		faulty.Kill()
		connectTwice(3)
	})
}

func TestEtcd(t *testing.T) {
	ctx := t.Context()
	etcd, err := cluster.StartEtcd(ctx, t.TempDir(), cluster.EtcdOptions{Members: 3, ProgressNotifyInterval: time.Second})
	check(t, err)
	defer etcd.Close()
	_, err = etcd.Client.Put(ctx, "kept", "")
	check(t, err)
	snapshot, err := etcd.Snapshot(ctx)
	check(t, err)
	_, err = etcd.Client.Put(ctx, "lost", "")
	check(t, err)

	for _, step := range []struct {
		name string
		do   func(context.Context) error
		want int64
	}{
		{"a leader change", etcd.MoveLeader, 3},
		{"a compaction", etcd.Compact, 3},
		{"a restart", etcd.Restart, 3},
		{"a restore", func(ctx context.Context) error { return etcd.Restore(ctx, snapshot) }, 2},
		{"a bumped restore", func(ctx context.Context) error { return etcd.RestoreBumped(ctx, snapshot, 1000) }, 1002},
		{"a wipe", etcd.Wipe, 1},
	} {
		check(t, step.do(ctx))
		if got, err := etcd.Revision(ctx); got != step.want {
			t.Errorf("after %s the revision is %d (%v), want %d", step.name, got, err, step.want)
		}
	}
}
