package e2e

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// startBareProxy runs test/bareproxy, in a process of its own like pawl.
func startBareProxy(tb testing.TB, c *cluster.Cluster, upstream cluster.Endpoint) cluster.Endpoint {
	tb.Helper()
	program, err := binaries.Build(tb.Context(), "./test/bareproxy")
	must(tb, err)
	addr, err := process.FreeAddr()
	must(tb, err)
	dir := tb.TempDir()
	certFile, keyFile, err := c.CA.Server().Write(dir, "serving")
	must(tb, err)
	caFile := filepath.Join(dir, "ca.crt")
	must(tb, os.WriteFile(caFile, upstream.CA, 0o600))
	proxy, err := process.Start(filepath.Join(dir, "bareproxy.log"), nil, program,
		"-listen="+addr, "-upstream="+upstream.URL, "-ca="+caFile, "-cert="+certFile, "-key="+keyFile)
	must(tb, err)
	tb.Cleanup(proxy.Kill)

	endpoint := cluster.Endpoint{URL: "https://" + addr, CA: c.CA.Cert}
	must(tb, proxy.Await(tb.Context(), func(ctx context.Context) error {
		_, err := connect(tb, endpoint, cluster.Admin).ok(ctx, rawRequest{path: "/version"})
		return err
	}))
	return endpoint
}

// BenchmarkForwardedGet times a quorum get of a 2 KB object by four routes. They take turns in a shuffled order, one
// request at a time, so that a change in the machine's load falls on all alike. The target for pawl/bare is 1.05.
func BenchmarkForwardedGet(b *testing.B) {
	const warmUp, rounds = 500, 5000
	// A relay between apiserver and etcd would add to every route's time, and flatter the ratio.
	c := cluster.New(b, cluster.Options{StockGC: true, NoRelay: true})
	server := c.APIServers[0].Endpoint
	user, s := newUser(b, c, cluster.Rule("get,list,watch", "", "configmaps")), newSubject(b, c, 1500)

	type route struct {
		client rawClient
		times  []time.Duration
	}
	direct := &route{client: connect(b, server, user)}
	bare := &route{client: connect(b, startBareProxy(b, c, server), user)}
	pawl := &route{client: connect(b, startPawl(b, []cluster.Endpoint{server}).Endpoint, user)}
	observing := &route{client: connect(b, startPawl(b, []cluster.Endpoint{server}, "--mode=observe").Endpoint, user)}
	routes, random := []*route{direct, bare, observing, pawl}, rand.New(rand.NewPCG(1, 0))
	if program := pawltest.Baseline(); program != "" {
		earlier := pawltest.New(b, pawltest.Options{Upstreams: []cluster.Endpoint{server}, Program: program})
		routes = append(routes, &route{client: connect(b, earlier.Endpoint, user)})
	}
	baseline := routes[len(routes)-1]
	measure := func(rounds int) {
		for range rounds {
			random.Shuffle(len(routes), func(i, j int) { routes[i], routes[j] = routes[j], routes[i] })
			for _, route := range routes {
				start := time.Now()
				_, err := route.client.ok(b.Context(), rawRequest{path: s.path})
				route.times = append(route.times, time.Since(start))
				must(b, err)
			}
		}
	}
	measure(warmUp)
	for b.Loop() {
		measure(rounds)
	}

	median := func(r *route) float64 {
		times := slices.Sorted(slices.Values(r.times[warmUp:]))
		return float64(times[len(times)/2]) / float64(time.Microsecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(direct), "direct-µs")
	b.ReportMetric(median(bare), "bare-µs")
	b.ReportMetric(median(pawl), "pawl-µs")
	b.ReportMetric(median(pawl)/median(bare), "pawl/bare")
	b.ReportMetric(median(observing), "observing-µs")
	b.ReportMetric(median(observing)/median(bare), "observing/bare")
	if baseline != pawl {
		b.ReportMetric(median(pawl)/median(baseline), "pawl/baseline")
	}
}
