package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/aggregated"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func TestHarmlessLateStorage(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	c.APIServers[1].Relay.Trail(time.Second)
	wantLateListsHarmless(t, c, 2, "LateStorage")
}

// wantLateListsHarmless needs a cluster whose second apiserver lists the first one's writes late.
func wantLateListsHarmless(t *testing.T, c *cluster.Cluster, rounds int, caveats ...string) {
	prompt, late := c.APIServers[0].Endpoint, c.APIServers[1].Endpoint
	writer, reader := connect(t, prompt, cluster.Admin), connect(t, late, cluster.Admin)
	direct := &patron{subject: newSubject(t, c, 0)}
	eventually(t, func(ctx context.Context) error {
		direct.write(t, writer)
		listed, err := readStep(ctx, reader, rawRequest{path: direct.collection})
		direct.wantStep(t, reader, direct.path)
		awaitStep(t, reader, direct.collection, direct.step)
		if err == nil && listed == direct.step {
			err = errors.New("the direct list was not late")
		}
		return err
	})

	patrons := map[string]*patron{}
	// One after the other, since a write through the late apiserver makes it catch up.
	for name, upstreams := range map[string][]cluster.Endpoint{"named": {late, prompt}, "behind a gateway": {splitWrites(t, c, prompt, late)}} {
		p := startGuarded(t, pawltest.Options{Upstreams: upstreams})
		u := &patron{rawClient: connect(t, p.Endpoint, cluster.Admin), subject: newSubject(t, c, 0), pawl: p}
		patrons[name+" is fenced after a restore"] = u
		t.Run(name, func(t *testing.T) {
			informer := configMapShelf(p.Endpoint, u.namespace).follow(t)
			// Whenever a background check lists, pawl has just seen a later revision: first in gets, and then in writes
			// alone, since a get makes a real kine catch up.
			for began := time.Now(); time.Since(began) < 2*time.Second; time.Sleep(20 * time.Millisecond) {
				u.write(t, writer)
				u.wantStep(t, u.rawClient, u.path)
			}
			for began := time.Now(); time.Since(began) < 3*time.Second; {
				u.write(t, u.rawClient)
			}
			for range rounds {
				u.write(t, u.rawClient)
				u.wantStep(t, u.rawClient, u.collection)
				// Another's write, once the session has seen it, counts as its own.
				u.write(t, writer)
				u.wantStep(t, u.rawClient, u.path)
				u.wantFirstReads(t)
			}
			u.write(t, u.rawClient)
			configMapShelf(p.Endpoint, u.namespace).follow(t)
			informer.awaitEqual(t, configMapShelf(prompt, u.namespace))
			p.awaitChecks(t)
			p.wantIncidents(t, 0)
			for _, kind := range caveats {
				p.wantCaveat(t, kind)
			}
		})
	}
	wantRestoreFenced(t, c, patrons)
}

// splitWrites is a gateway that balances requests, and has the worst of luck.
func splitWrites(t *testing.T, c *cluster.Cluster, writes, reads cluster.Endpoint) cluster.Endpoint {
	target, err := url.Parse(writes.URL)
	must(t, err)
	writer := httputil.NewSingleHostReverseProxy(target)
	writer.Transport = writes.HTTPClient(cluster.Anonymous, cluster.HTTP2).Transport
	return c.Intercept(reads, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method != http.MethodGet {
			forward = writer
		}
		forward.ServeHTTP(w, r)
	}).Endpoint
}

func TestHarmlessLeasesInAnEtcdOfTheirOwn(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{Apart: []schema.GroupResource{cluster.Leases}})
	// The bumped restore comes first, since it leaves no watch cache poisoned.
	t.Run("a ConfigMap heartbeat catches a restore of the main etcd", func(t *testing.T) { restoreBesideLeases(t, c) })
	t.Run("a Lease heartbeat covers and fences only Leases", func(t *testing.T) { restoreOnlyLeases(t, c) })
}

func restoreBesideLeases(t *testing.T, c *cluster.Cluster) {
	const leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	direct := connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	u := newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--heartbeat=configmaps/default/pawl"}}))
	heartbeat := configMapsIn("default") + "/pawl"
	awaitCode(t, direct, heartbeat, http.StatusOK)
	snapshot := snapshotOf(t, c.Etcd)
	u.succeed(t, post(u.collection, `{"metadata": {"name": "created"}}`))
	direct.succeed(t, post(leases, `{"metadata": {"name": "created"}}`))
	awaitBeats(t, direct, heartbeat)
	u.pawl.wantIncidents(t, 0)

	must(t, c.Etcd.RestoreBumped(t.Context(), snapshot, 1_000_000))
	awaitCode(t, direct, u.collection+"/created", http.StatusNotFound)
	direct.succeed(t, rawRequest{path: leases + "/created"})
	u.wantFenced(t)
	awaitCode(t, direct, u.collection, http.StatusOK)
}

func restoreOnlyLeases(t *testing.T, c *cluster.Cluster) {
	direct := connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	u := newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--heartbeat=default/pawl"}}))
	awaitCode(t, direct, rollbackHeartbeat, http.StatusOK)
	u.pawl.wantCaveat(t, "HeartbeatCoversLeases")
	snapshot := snapshotOf(t, c.SecondEtcd)
	const lost = rollbackHeartbeat + "-lost"
	direct.succeed(t, post("/apis/coordination.k8s.io/v1/namespaces/default/leases", `{"metadata": {"name": "pawl-lost"}}`))
	awaitBeats(t, direct, rollbackHeartbeat)
	u.write(t, u.rawClient)

	must(t, c.SecondEtcd.Restore(t.Context(), snapshot))
	awaitCode(t, direct, lost, http.StatusNotFound)
	u.wantStep(t, direct, u.path)
	for restored := time.Now(); time.Since(restored) < fenceBound; time.Sleep(250 * time.Millisecond) {
		u.wantServed(t)
	}
}

// awaitBeats waits for two heartbeats, so that pawl has had the answer to one.
func awaitBeats(t *testing.T, direct rawClient, path string) {
	t.Helper()
	seen := map[string]bool{}
	eventually(t, func(context.Context) error {
		if seen[revisionOf(t, direct.succeed(t, rawRequest{path: path}))] = true; len(seen) < 3 {
			return fmt.Errorf("%s has had only the revisions %v", path, seen)
		}
		return nil
	})
}

// kapp-controller answers a get of a Package that a namespace lacks with the one in its global namespace.
func TestHarmlessAggregatedGetThatFallsBack(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	server := aggregated.New(t, c, aggregated.Options{Group: "fallback.example.com", GlobalNamespace: "kube-public"})
	at := c.APIServers[0].Endpoint
	direct := connect(t, at, cluster.Admin)
	const widgets = "/apis/fallback.example.com/v1/namespaces/default/widgets"
	patrons := map[string]*patron{}
	for _, name := range []string{"deleted-through-pawl", "deleted-directly"} {
		patrons[name] = newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()}))
	}
	for name, u := range patrons {
		t.Run(name, func(t *testing.T) {
			deleter, path := direct, widgets+"/"+name
			if name == "deleted-through-pawl" {
				deleter = u.rawClient
			}
			shelfOf(at, server.Widgets, "Widget", "kube-public").create(t, name)
			global := revisionOf(t, direct.succeed(t, rawRequest{path: path}))
			u.succeed(t, post(widgets, `{"kind": "Widget", "apiVersion": "fallback.example.com/v1", "metadata": {"name": "`+name+`"}}`))
			u.succeed(t, rawRequest{path: widgets})
			deleter.succeed(t, rawRequest{method: http.MethodDelete, path: path})

			for _, from := range []rawClient{direct, u.rawClient, connect(t, u.pawl.Endpoint, cluster.Admin)} {
				if got := revisionOf(t, from.succeed(t, rawRequest{path: path})); got != global {
					t.Fatalf("%s gave revision %s, want the older global widget's, %s", from.url, got, global)
				}
			}
			u.pawl.awaitChecks(t)
			u.pawl.wantIncidents(t, 0)
		})
	}
	if t.Failed() {
		return
	}
	must(t, server.RestartEmpty(t.Context()))
	concurrently(t, patrons, func(t *testing.T, u *patron) { wantFencedInTime(t, u.rawClient, widgets+"/absent") })
}
