package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// fenceBound is how long after a restore an open connection may still be served.
const fenceBound = 5 * time.Second

// A caveat is what status says that pawl cannot promise on this cluster.
type caveat struct{ Kind, Domain, Message, Remedy string }

// wantCaveat waits for a caveat about the core domain. The test goes on without it.
func (g *guarded) wantCaveat(t *testing.T, kind string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	err := process.Poll(ctx, func(ctx context.Context) error {
		result, err := pawltest.Run(ctx, nil, "status", "-o", "json", "--state-dir="+g.StateDir)
		if err != nil {
			return err
		}
		var status struct{ Caveats []caveat }
		must(t, json.Unmarshal([]byte(result.Stdout), &status))
		if !slices.ContainsFunc(status.Caveats, func(c caveat) bool { return c.Kind == kind && c.Domain == ledger.CoreDomain && c.Message != "" }) {
			return fmt.Errorf("it has %+v", status.Caveats)
		}
		return nil
	})
	if err != nil {
		t.Errorf("status has no caveat %s: %v", kind, err)
	}
}

// A patron is a client with a subject of its own, and a connection that stays open.
type patron struct {
	rawClient
	subject
	pawl *guarded
	step int
}

// newPatron has pawl see the subject.
func newPatron(t *testing.T, c *cluster.Cluster, p *guarded) *patron {
	t.Helper()
	u := &patron{rawClient: connect(t, p.Endpoint, cluster.Admin), subject: newSubject(t, c, 0), pawl: p}
	u.wantStep(t, u.rawClient, u.collection)
	return u
}

// write takes the subject to its next step.
func (u *patron) write(t *testing.T, through rawClient) {
	t.Helper()
	u.step++
	through.succeed(t, stepPatch(u.path, u.step))
}

// wantStep reads once, and wants the latest step.
func (u *patron) wantStep(t *testing.T, from rawClient, path string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	got, err := readStep(ctx, from, rawRequest{path: path})
	must(t, err)
	if got != u.step {
		t.Fatalf("%s is at step %d, want %d", path, got, u.step)
	}
}

// wantFirstReads makes each kind of read on a new connection.
func (u *patron) wantFirstReads(t *testing.T) {
	t.Helper()
	for _, path := range []string{u.collection, u.collection + "?resourceVersion=0", u.collection + "?watch=1", u.path} {
		u.wantStep(t, connect(t, u.pawl.Endpoint, cluster.Admin), path)
	}
}

// wantServed reads and writes, on new connections and on the open one.
func (u *patron) wantServed(t *testing.T) {
	t.Helper()
	u.wantFirstReads(t)
	u.write(t, connect(t, u.pawl.Endpoint, cluster.Admin))
	u.wantStep(t, u.rawClient, u.collection+"?resourceVersion=0")
	u.write(t, u.rawClient)
	u.wantStep(t, u.rawClient, u.path)
}

// restartPawl waits until the ledger knows of a resource's object in the patron's namespace, and then crashes pawl.
func (u *patron) restartPawl(t *testing.T, resource string) {
	t.Helper()
	u.pawl.awaitStored(t, func(o ledger.Object) bool {
		return o.Namespace == u.namespace && o.Resource.GroupResource().Resource == resource
	})
	u.pawl.crash(t)
	u.rawClient = connect(t, u.pawl.Endpoint, cluster.Admin)
}

// wantFenced is for the moment when storage answers again after a restore. It asks for an object that never was, so that
// no answer can give the restore away.
func (u *patron) wantFenced(t *testing.T) {
	t.Helper()
	wantFencedInTime(t, u.rawClient, u.collection+"/absent")
}

func wantFencedInTime(t *testing.T, open rawClient, path string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), fenceBound)
	defer cancel()
	err := process.Poll(ctx, func(ctx context.Context) error {
		answer, err := open.try(ctx, rawRequest{path: path})
		if err == nil && (answer.code != http.StatusServiceUnavailable || !strings.Contains(string(answer.body), "incident 1")) {
			err = fmt.Errorf("%s: %s", path, answer)
		}
		return err
	})
	if err != nil {
		t.Errorf("no fence within %s of a real restore: %v", fenceBound, err)
	}
}

// wantRestoreFenced loses one write of each patron, who keeps a watch open as a controller does.
func wantRestoreFenced(t *testing.T, c *cluster.Cluster, patrons map[string]*patron) {
	t.Helper()
	if t.Failed() {
		return
	}
	var storage interface {
		Snapshot(context.Context) (string, error)
		Restore(context.Context, string) error
	} = c.Etcd
	if c.Postgres != nil {
		storage = c.Postgres
	}
	snapshot, err := storage.Snapshot(t.Context())
	must(t, err)
	for _, u := range patrons {
		configMapShelf(u.pawl.Endpoint, u.namespace).follow(t)
		u.write(t, u.rawClient)
		u.wantStep(t, u.rawClient, u.path)
	}
	must(t, storage.Restore(t.Context(), snapshot))
	awaitStorage(t, c)
	concurrently(t, patrons, func(t *testing.T, u *patron) { u.wantFenced(t) })
}
