package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// The other tests of watches begin their fault before a resource has had time to rest.
func TestLiveWatchOfAnIdleOperatorLeavesALaggingApiserver(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	faulty, other := c.APIServers[1], c.APIServers[0]
	s, admin := newSubject(t, c, 0), connect(t, other.Endpoint, cluster.Admin)
	request := watchFrom(s.collection, presentRevision(t, admin, s.collection))
	direct := connect(t, faulty.Endpoint, cluster.Admin).watch(t, request)

	balancer := balance(t, faulty.Endpoint, other.Endpoint)
	balancer.Pin(faulty.Endpoint) // The twins too, so that they show nothing.
	watches := map[string]*rawWatch{}
	for name, upstreams := range map[string][]cluster.Endpoint{"named": {faulty.Endpoint, other.Endpoint}, "balanced": {balancer.Endpoint}} {
		r := route{Endpoint: startRelayingPawl(t, upstreams).Endpoint, operator: cluster.Admin}
		r.startOperator(t, usualResources()[:6], everywhere)
		watches[name] = connect(t, r.Endpoint, r.operator).watch(t, request)
	}
	time.Sleep(liveBound)
	balancer.Pin()
	time.Sleep(liveBound / 2)

	faulty.Relay.Hold()
	revision, written := revisionOf(t, admin.succeed(t, stepPatch(s.path, 1))), time.Now()
	for name, w := range watches {
		if late := w.expect(t, revision).Sub(written); late > liveBound {
			t.Errorf("%s: the event came after %s", name, late)
		}
	}
	direct.expectSilent(t)
}

func TestOnlyAWatchThatOpensFromALongListHasATrial(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	for padding, want := range map[int]int32{0: 0, 200 << 10: 1} {
		s := newSubject(t, c, padding)
		var trials atomic.Int32
		server := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if strings.HasPrefix(r.URL.Path, s.collection) && r.URL.Query().Get("resourceVersion") == "1" {
				trials.Add(1)
			}
			forward.ServeHTTP(w, r)
		}).Endpoint
		pawl := startPawl(t, []cluster.Endpoint{server}, "--cache=none")
		w := connect(t, pawl.Endpoint, cluster.Admin).watch(t, watchFrom(s.collection, "0"))
		w.change(t)
		w.expect(t, revisionOf(t, connect(t, server, cluster.Admin).succeed(t, stepPatch(s.path, 1))))
		if got := trials.Load(); got != want {
			t.Errorf("a list of %d bytes had %d trials, want %d", padding, got, want)
		}
	}
}
