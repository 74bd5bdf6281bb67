package witness_test

import (
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/witness"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWitness(t *testing.T) {
	ctx := t.Context()
	etcd := must(cluster.StartEtcd(ctx, t.TempDir(), cluster.EtcdOptions{}))
	defer etcd.Close()
	w := must(witness.New(witness.Config{Endpoints: etcd.URLs()}))
	defer w.Close()
	put := func(key string) consistency.Revision {
		return consistency.Revision(must(etcd.Client.Put(ctx, "/registry/"+key, "value")).Header.Revision)
	}

	services := witness.Collection{Resource: schema.GroupResource{Resource: "services"}, Namespace: "n"}
	state := witness.State{Revision: put("services/specs/n/a"), Objects: 1}
	state.Holds = func(key string, revision consistency.Revision) bool {
		return key == "n/a" && revision == state.Revision
	}

	t.Run("refuses keys that are not the apiservers'", func(t *testing.T) {
		other := state
		other.Holds = func(string, consistency.Revision) bool { return false }
		_, wrongObject := w.Follow(ctx, services, other)
		_, wrongKeys := w.Follow(ctx, witness.Collection{Resource: services.Resource, Custom: true}, witness.State{Revision: state.Revision, Objects: 2, Holds: state.Holds})
		_, empty := w.Follow(ctx, services, witness.State{Revision: state.Revision})
		if !errors.Is(wrongObject, witness.ErrMismatch) || !errors.Is(wrongKeys, witness.ErrMismatch) || !errors.Is(empty, witness.ErrEmpty) {
			t.Fatal(wrongObject, wrongKeys, empty)
		}
	})

	watch := must(w.Follow(ctx, services, state))
	defer watch.Close()
	reports := func(t *testing.T, want witness.Progress) {
		t.Helper()
		if got := must(watch.Progress(ctx)); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	t.Run("tells the last write to the collection", func(t *testing.T) {
		reports(t, witness.Progress{Revision: state.Revision})
		reports(t, witness.Progress{Revision: put("services/specs/n2/a")})
		for range 100 {
			written := put("services/specs/n/b")
			reports(t, witness.Progress{Revision: put("pods/n/a"), LastWrite: written, Writes: 1})
		}
	})
	t.Run("counts writes that share a revision", func(t *testing.T) {
		deleted := consistency.Revision(must(etcd.Client.Delete(ctx, "/registry/services/", clientv3.WithPrefix())).Header.Revision)
		reports(t, witness.Progress{Revision: deleted, LastWrite: deleted, Writes: 2})
	})
	t.Run("starts afresh after losing etcd", func(t *testing.T) {
		if err := etcd.Restart(ctx); err != nil {
			t.Fatal(err)
		}
		if _, err := watch.Progress(ctx); err == nil {
			t.Fatal("the watch went on")
		}
		if err := process.Poll(ctx, func(ctx context.Context) error {
			again, err := w.Follow(ctx, services, state)
			if err == nil {
				again.Close()
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	})
}

func TestBadCertificatesAreRefused(t *testing.T) {
	for _, config := range []witness.Config{{CAFile: "absent"}, {CertFile: "alone"}} {
		config.Endpoints = []string{"https://127.0.0.1:1"}
		if _, err := witness.New(config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}
