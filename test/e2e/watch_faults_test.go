package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// restartSpacing is the time that docs/watches.md asks for between one apiserver's return and the next one's stop.
const restartSpacing = 15 * time.Second

func TestGuaranteeWatchesLeaveALaggingApiserver(t *testing.T) {
	c := borrowCluster(t)
	faulty, other := c.APIServers[0], c.APIServers[1]
	a := newAudience(t, c, faulty.Endpoint, other.Endpoint)
	faulty.Relay.Hold()
	for range 3 {
		a.write(t, other.Endpoint)
	}
	a.expectLive(t, liveBound)
	a.direct.expectSilent(t)
	connect(t, faulty.Endpoint, cluster.Admin).succeed(t, rawRequest{path: "/readyz"})

	a.expectMoves(t, "lagging")
	for _, pawl := range a.pawls {
		awaitMetric(t, pawl, `pawl_resource_lag_seconds\{resource="configmaps",upstream="`+pawl.Upstreams[0].URL+`"\} [1-9]`)
		adminWant(t, pawl, "status", "configmaps", "lagging")
	}
	faulty.Relay.Heal()
	a.write(t, faulty.Endpoint)
	a.expectLive(t, liveBound)
}

// With K8S_UPGRADE_FROM=1.34 and the like, the rolling restart is an upgrade from that version.
func TestLiveWatchThroughFaults(t *testing.T) {
	t.Parallel()
	old := cluster.APIServerOptions{Version: os.Getenv("K8S_UPGRADE_FROM")}
	c := cluster.New(t, cluster.Options{Each: []cluster.APIServerOptions{old, old}})
	faulty, other := c.APIServers[0], c.APIServers[1]
	for _, fault := range []struct {
		name string
		play func(t *testing.T, a *audience, faulty, other *cluster.APIServer)
	}{
		{"rolling restart", restartInTurn},
		{"constant lag", trailABusyResource},
		{"partition", partitionFromEtcd},
		{"SIGSTOP", freezeUnderWatches},
		{"kill", killUnderWatches},
		{"GOAWAY", sendGoawayThenLag},
	} {
		t.Run(fault.name, func(t *testing.T) {
			t.Cleanup(func() { must(t, c.Heal(context.Background())) })
			if fault.name == "GOAWAY" {
				faulty.Options.Flags = []string{"--goaway-chance=0.02"}
				faulty.Kill()
			}
			for _, server := range c.APIServers {
				if !server.Running() {
					must(t, server.Restart(t.Context()))
				}
			}
			fault.play(t, newAudience(t, c, faulty.Endpoint, other.Endpoint), faulty, other)
		})
	}
	t.Run("compacted history", func(t *testing.T) { watchCompactedHistory(t, c) })
}

func restartInTurn(t *testing.T, a *audience, first, second *cluster.APIServer) {
	// Nothing is ever written to these, so no event tells how far their watches have come.
	limitRanges := "/api/v1/namespaces/" + a.namespace + "/limitranges"
	var quiet []*rawWatch
	for _, pawl := range a.pawls {
		client := connect(t, pawl.Endpoint, a.user)
		quiet = append(quiet, client.watch(t, watchFrom(limitRanges, presentRevision(t, client, limitRanges))))
	}
	cachesAdvance := second.Minor >= 31
	restart := func(stopping, staying *cluster.APIServer) {
		stopping.Stop()
		a.write(t, staying.Endpoint)
		a.expectLive(t, liveBound)
		// The history of the apiserver that returns starts after every watch's last event.
		connect(t, staying.Endpoint, cluster.Admin).succeed(t, post("/api/v1/namespaces/"+a.namespace+"/secrets", anyName))
		stopping.Options.Version = ""
		must(t, stopping.Restart(t.Context()))
	}

	restart(first, second)
	a.direct.rest(t) // Without pawl, the watch ends.
	for began, admin := time.Now(), connect(t, second.Endpoint, cluster.Admin); time.Since(began) < restartSpacing; time.Sleep(time.Second / 4) {
		if !cachesAdvance {
			admin.succeed(t, post(configMapsIn("default"), anyName)) // Only events advance an old watch cache.
		}
	}
	restart(second, first)
	a.expectMoves(t, "ended|broken")

	created := revisionOf(t, connect(t, first.Endpoint, cluster.Admin).succeed(t, post(limitRanges, anyName)))
	for _, w := range quiet {
		if cachesAdvance {
			w.expect(t, created)
		} else {
			w.expectExpiry(t) // Nothing can show that it missed no event.
		}
	}
}

const anyName = `{"metadata": {"generateName": "any-"}}`

// The cache never stands still, and always has the next event in a moment. It is only ever too late.
func trailABusyResource(t *testing.T, a *audience, faulty, other *cluster.APIServer) {
	// The lag grows by half of the time that passes.
	began := time.Now()
	for !a.moved(t, "lagging") {
		lag := time.Since(began) / 2
		if lag > liveBound {
			t.Fatalf("the watches stay on an apiserver that is %s behind", lag)
		}
		faulty.Relay.Delay(lag)
		a.write(t, other.Endpoint)
		time.Sleep(200 * time.Millisecond)
	}
	faulty.Relay.Delay(watchPatience)
	a.write(t, other.Endpoint)
	written := len(a.unseen)
	a.expectLive(t, liveBound)
	if got := len(a.direct.events); got == 0 || got >= written {
		t.Errorf("the direct watch has %d of %d events, want it moving but behind", got, written)
	}
}

func partitionFromEtcd(t *testing.T, a *audience, faulty, other *cluster.APIServer) {
	faulty.Relay.Partition()
	a.write(t, other.Endpoint)
	a.expectLive(t, liveBound)
	a.direct.expectSilent(t)
	a.expectMoves(t, "lagging")
}

// kubernetes#107266: a watch hangs on an apiserver that has stopped without closing its connections.
func freezeUnderWatches(t *testing.T, a *audience, faulty, other *cluster.APIServer) {
	faulty.Freeze()
	defer faulty.Thaw()
	a.write(t, other.Endpoint)
	a.expectLive(t, liveBound)
	a.direct.expectSilent(t)
	a.expectMoves(t, "lagging|broken")
}

func killUnderWatches(t *testing.T, a *audience, faulty, other *cluster.APIServer) {
	faulty.Kill()
	a.write(t, other.Endpoint)
	a.expectLive(t, liveBound)
	if events := a.direct.rest(t); len(events) > 0 || a.direct.err == nil {
		t.Errorf("the direct watch gave %v and the error %v, want it cut", events, a.direct.err)
	}
	a.expectMoves(t, "broken")
}

// After GOAWAY a connection's watches go on, but it takes no probe. They must not be forgotten there.
func sendGoawayThenLag(t *testing.T, a *audience, faulty, other *cluster.APIServer) {
	a.balancer.Pin(faulty.Endpoint)
	for _, pawl := range a.pawls {
		// Each request has one chance in 50 to retire the connection that the feeds are on.
		client := connect(t, pawl.Endpoint, a.user)
		for range 700 {
			client.succeed(t, rawRequest{path: "/version"})
		}
	}
	a.balancer.Pin()
	a.write(t, other.Endpoint)
	a.direct.expect(t, a.unseen...)
	a.expectLive(t, liveBound)

	faulty.Relay.Hold()
	a.write(t, other.Endpoint)
	a.expectLive(t, liveBound)
	a.direct.expectSilent(t)
	// Behind one address nothing else leads to that apiserver for sure, so its lag cannot be told.
	awaitMetric(t, a.pawls["balanced"], movesPattern("ended"))
}

// fabric8io/kubernetes-client#7896: a client lists again only on a 410 that comes as an event.
func watchCompactedHistory(t *testing.T, c *cluster.Cluster) {
	// Events have no watch cache, so their history is etcd's.
	events, server := "/api/v1/namespaces/default/events", c.APIServers[1].Endpoint
	request := watchFrom(events, presentRevision(t, connect(t, server, cluster.Admin), events))
	newSubject(t, c, 0)
	must(t, c.Etcd.Compact(t.Context()))
	eachTopology(t, c, func(t *testing.T, upstreams []cluster.Endpoint) {
		pawl := startRelayingPawl(t, upstreams)
		for name, carrier := range watchCarriers {
			for _, request.accept = range []string{acceptJSON, acceptProtobuf} {
				t.Run(fmt.Sprint(name, " ", request.accept), func(t *testing.T) {
					direct, proxied := openWatch(t, carrier, server, cluster.Admin, request), openWatch(t, carrier, pawl.Endpoint, cluster.Admin, request)
					direct.expectExpiry(t)
					proxied.expectExpiry(t)
					if got, want := proxied.header.Get("Content-Type"), direct.header.Get("Content-Type"); got != want {
						t.Errorf("Content-Type is %q, want %q", got, want)
					}
				})
			}
		}
	})
}

func TestLiveWatchEndsWhenEveryApiserverLags(t *testing.T) {
	c := borrowCluster(t)
	s, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	request := watchFrom(s.collection, presentRevision(t, admin, s.collection))
	direct := admin.watch(t, request)
	var clients []rawClient
	var watches []*rawWatch
	for _, upstreams := range [][]cluster.Endpoint{c.Endpoints(), {balance(t, c.Endpoints()...).Endpoint}, c.Endpoints()[:1]} {
		client := connect(t, startRelayingPawl(t, upstreams).Endpoint, cluster.Admin)
		clients, watches = append(clients, client), append(watches, client.watch(t, request))
	}
	for _, server := range c.APIServers {
		server.Relay.Hold("/registry/configmaps")
	}
	// Its own write is how each pawl knows that the watch is behind.
	for i, client := range clients {
		client.succeed(t, stepPatch(s.path, i+1))
	}
	for _, w := range watches {
		w.expectExpiry(t)
	}
	direct.expectSilent(t)
}
