package e2e

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

var healthyFor = flag.Duration("healthy-for", 0, "keep up the traffic of TestReportOfHealthyTraffic for this long, in one try")

func TestReportOfHealthyTraffic(t *testing.T) {
	c := borrowCluster(t) // No other test runs on it meanwhile.
	ways := map[string][]cluster.Endpoint{"named": c.Endpoints(), "behind one address": {balance(t, c.Endpoints()...).Endpoint}}
	concurrently(t, ways, func(t *testing.T, upstreams []cluster.Endpoint) {
		output, reads := reportHealthyTraffic(t, c, upstreams)
		// On a machine that other tests starve, an event can really be late.
		for tries := 1; tries < 4 && *healthyFor == 0 && lacking(output, "answers that outran their events") == nil; tries++ {
			output, reads = reportHealthyTraffic(t, c, upstreams)
		}
		t.Log(output)
		must(t, lacking(output, "Nothing happened", fmt.Sprintf("reads made quorum reads %d %[1]d", reads), "answers held for their events"))
		accountWantNone(t, output, "HAPPENED", "--events-first")
	})
}

// reportHealthyTraffic returns the report, and how many lists at revision 0 its poller made. A round has a hand-over and a
// pod's life. Of two operators with 20 informers, one runs throughout and the other restarts.
func reportHealthyTraffic(t *testing.T, c *cluster.Cluster, upstreams []cluster.Endpoint) (output string, reads int) {
	const leastRounds, roundsToRestart = 3, 20
	p := startObserving(t, upstreams)
	defer p.Stop()
	adminWant(t, p.Pawl, "report", "No request has come through pawl in the last 30d.")
	e, writer := newElection(t, c, p, newNamespace(t, c)), newParent(t, c, p, watchForm{})
	poller, quiet := connect(t, p.Endpoint, newUser(t, c, allRights)), "/api/v1/namespaces/"+writer.namespace+"/secrets"
	operators := route{Endpoint: p.Endpoint, operator: newUser(t, c, allRights)}
	defer operators.startOperator(t, usualResources(), writer.namespace)()
	stop := func() {}
	for round, began := 0, time.Now(); round < leastRounds || time.Since(began) < *healthyFor; round++ {
		if round%roundsToRestart == 1 {
			stop()
			stop = operators.startOperator(t, usualResources(), writer.namespace)
		}
		must(t, errors.Join(e.first.lead(t.Context(), longLease), e.first.write(t.Context()), e.first.release(t.Context())))
		e.first, e.second = e.second, e.first
		for _, write := range writer.life()[:8] {
			writer.sees(t, write)
			// The quorum list may raise the floor above a quiet watch cache, which lacks nothing.
			poller.succeed(t, rawRequest{path: quiet + "?limit=1"})
			poller.succeed(t, rawRequest{path: quiet + "?resourceVersion=0"})
			reads++
		}
		time.Sleep(min(*healthyFor, 2*time.Second))
	}
	defer stop()
	time.Sleep(3 * time.Second) // Evidence comes after the request.
	output, err := p.Ask(t.Context(), "report")
	must(t, err)
	return output, reads
}
