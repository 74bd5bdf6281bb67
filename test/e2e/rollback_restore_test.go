package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A restore is one way for storage to go back.
type restore struct {
	name string
	// do goes back from the present revision.
	do func(t *testing.T, c *cluster.Cluster, snapshot string, present int64)
	// poisons is set if the apiserver then needs a restart, and unseen if pawl is down meanwhile.
	poisons, unseen, wipes bool
}

func restoreUnderRunning(t *testing.T, c *cluster.Cluster, snapshot string, _ int64) {
	must(t, c.Etcd.Restore(t.Context(), snapshot))
	awaitStorage(t, c)
}

// whileStopped changes storage as the manual says to: with the apiservers down.
func whileStopped(t *testing.T, c *cluster.Cluster, change func(context.Context) error) {
	for _, server := range c.APIServers {
		server.Kill()
	}
	must(t, change(t.Context()))
	must(t, c.RestartAPIServers(t.Context()))
}

var restores = []restore{
	{name: "under a running apiserver", poisons: true, do: restoreUnderRunning},
	{name: "with the apiserver restarted", do: func(t *testing.T, c *cluster.Cluster, snapshot string, _ int64) {
		whileStopped(t, c, func(ctx context.Context) error { return c.Etcd.Restore(ctx, snapshot) })
	}},
	{name: "overtaken while pawl is down", unseen: true, do: func(t *testing.T, c *cluster.Cluster, snapshot string, present int64) {
		whileStopped(t, c, func(ctx context.Context) error { return c.Etcd.Restore(ctx, snapshot) })
		overtake(t, c.Etcd, present)
	}},
	{name: "bumped and marked compacted", do: func(t *testing.T, c *cluster.Cluster, snapshot string, _ int64) {
		must(t, c.Etcd.RestoreBumped(t.Context(), snapshot, 1_000_000))
		awaitStorage(t, c)
	}},
	{name: "an empty data directory", wipes: true, do: func(t *testing.T, c *cluster.Cluster, _ string, _ int64) {
		whileStopped(t, c, c.Etcd.Wipe)
	}},
}

// A bystander is one pawl's part in one restore: a namespace that is changed through it, and two informers.
type bystander struct {
	*guarded
	namespace         string
	through           shelf
	later             cluster.Endpoint // for a process that starts after the acknowledgement
	connected, cutOff *follower
	beforeTheRestore  map[string]string
	incident          *pawlv1.Incident
}

// kubernetes#107457 and kubernetes#95958. Each restore is watched by several pawls, which live through them all.
func TestRollbackEveryRestoreOpensOneIncident(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	pawls := map[string]*guarded{
		"with the heartbeat":    startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--heartbeat=default/pawl"}}),
		"without the heartbeat": startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()}),
		"without any rights":    startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), As: cluster.User(1)}),
	}
	for earlier, r := range restores {
		if !t.Run(r.name, func(t *testing.T) { r.play(t, c, pawls, earlier+1) }) {
			return
		}
	}
}

func (r restore) play(t *testing.T, c *cluster.Cluster, pawls map[string]*guarded, count int) {
	bystanders := map[string]*bystander{}
	for name, p := range pawls {
		bystanders[name] = newBystander(t, c, p, byte(count))
	}
	snapshot := snapshotOf(t, c.Etcd)
	concurrently(t, bystanders, func(t *testing.T, b *bystander) { b.change(t, r.unseen) })
	present, err := c.Etcd.Revision(t.Context())
	must(t, err)

	r.do(t, c, snapshot, present)

	concurrently(t, bystanders, func(t *testing.T, b *bystander) {
		// Without pawl, nothing tells a client that this is not a deletion.
		if direct := connect(t, c.APIServers[0].Endpoint, cluster.Admin).do(t, rawRequest{path: b.path() + "/created"}); direct.code != http.StatusNotFound {
			t.Fatalf("storage has not gone back: %s", direct)
		}
		if r.unseen {
			b.crash(t)
		}
		b.wantFence(t, r, count)
		b.acknowledge(t, r, c)
	})
	if r.poisons {
		must(t, c.RestartAPIServers(t.Context()))
	}
	concurrently(t, bystanders, func(t *testing.T, b *bystander) {
		b.wantRecovery(t, r, c)
		b.awaitChecks(t)
		b.wantIncidents(t, count)
	})
}

func newBystander(t *testing.T, c *cluster.Cluster, p *guarded, round byte) *bystander {
	b := &bystander{guarded: p, namespace: newNamespace(t, c), later: p.From(round + 1)}
	b.through = configMapShelf(p.From(round), b.namespace)
	b.through.create(t, "kept", "updated", "deleted")
	// One session, as two replicas of an operator are. A plain restore gives one the revisions that the other has lost.
	b.connected, b.cutOff = b.through.follow(t), configMapShelf(p.From(round), b.namespace).follow(t)
	return b
}

func (b *bystander) path() string { return configMapsIn(b.namespace) }

// change makes the writes that will be lost. The last is a create, whose loss alone would look like a deletion.
func (b *bystander) change(t *testing.T, thenKill bool) {
	b.through.update(t, "updated")
	b.through.remove(t, "deleted")
	b.through.create(t, "created")
	b.connected.awaitEqual(t, b.through)
	b.cutOff.awaitEqual(t, b.through)
	b.cutOff.setOffline(true)
	b.beforeTheRestore = b.connected.contents()
	if thenKill {
		b.awaitStored(t, func(o ledger.Object) bool { return o.Namespace == b.namespace && o.Name == "created" })
		b.Kill()
	}
}

func (b *bystander) wantFence(t *testing.T, r restore, count int) {
	want503(t, b.Endpoint, rawRequest{path: b.path() + "?resourceVersion=0"}, "pawl: ")
	b.incident = b.wantIncidents(t, count)
	t.Log(b.incident.GetEvidence().GetDescription())
	fates := map[string]string{"updated": "reverted", "created": "vanished", "deleted": "resurrected"}
	if r.wipes {
		fates = map[string]string{"updated": "vanished", "created": "vanished", "kept": "vanished"}
	}
	wantSame(t, "the losses", fates, fatesIn(b.incident, b.namespace))

	if r.unseen {
		b.crash(t) // An open fence outlives pawl.
	}
	named := fmt.Sprintf("incident %d", b.incident.GetId())
	want503(t, b.Endpoint, rawRequest{path: b.path()}, named)
	want503(t, b.Endpoint, rawRequest{path: b.path() + "/kept"}, named)
	want503(t, b.Endpoint, rawRequest{path: b.path() + "?watch=1"}, named)
	want503(t, b.Endpoint, post(b.path(), `{"metadata": {"name": "refused"}}`), named)
	client := connect(t, b.Endpoint, cluster.Admin)
	client.succeed(t, rawRequest{path: "/apis"})
	client.succeed(t, post("/apis/coordination.k8s.io/v1/namespaces/default/leases", `{"metadata": {"generateName": "leader-"}}`))
	wantSame(t, "the fenced informer", b.beforeTheRestore, b.connected.contents())
}

func (b *bystander) acknowledge(t *testing.T, r restore, c *cluster.Cluster) {
	warnings := b.ack(t, b.incident, false)
	if r.unseen {
		b.crash(t) // So does the boundary, which alone stops the informer that was cut off.
	}
	if !r.poisons {
		return
	}
	wantPoisonRefused(t, b.Endpoint, b.path()+"?resourceVersion=0")
	if named := b.wantIncidents(t, int(b.incident.GetId())).GetPoisoned(); !slices.Equal(named, c.URLs()) {
		t.Errorf("the incident names %q as poisoned, want %q", named, c.URLs())
	}
	if b.As.User == cluster.Admin.User {
		must(t, lacking(warnings, "no apiserver is clean"))
	}
}

func (b *bystander) wantRecovery(t *testing.T, r restore, c *cluster.Cluster) {
	storage := configMapShelf(c.APIServers[0].Endpoint, b.namespace)
	b.cutOff.setOffline(false)
	b.connected.awaitEqual(t, storage)
	b.cutOff.awaitEqual(t, storage)
	if maps.Equal(b.beforeTheRestore, b.cutOff.contents()) {
		t.Error("the informers had nothing to forget")
	}
	if r.wipes {
		return
	}
	// The new epoch's watches are live, and are not made to list again.
	configMapShelf(b.later, b.namespace).update(t, "updated")
	b.connected.awaitEqual(t, storage)
	client := connect(t, b.later, cluster.Admin)
	from := revisionOf(t, client.succeed(t, rawRequest{path: b.path()}))
	client.succeed(t, post(b.path(), `{"metadata": {`+stepMetadata(7)+`}}`))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if step, err := readStep(ctx, client, rawRequest{path: b.path() + "?watch=1&resourceVersion=" + from}); step != 7 {
		t.Errorf("a watch from this epoch's list gave step %d, %v", step, err)
	}
}
