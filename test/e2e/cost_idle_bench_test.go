package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// everyRound has a pawl probe each resource in every round, as if it had no twins.
const everyRound = "--probe-interval=5s"

// BenchmarkCostIdle counts the requests that reach two apiservers behind one address, for idle operators that each have a
// pawl, and writes the plot bin/bench/load.svg. The targets are 2 a second for 20 resources and 10 for 300. Collections
// that nobody reads should add nothing to a pawl that has no client.
func BenchmarkCostIdle(b *testing.B) {
	// By then every watch has had a bookmark. The window has a probe of each resource.
	const settle, window = 70 * time.Second, 80 * time.Second
	c := newAuditedCluster(b, 2)
	resources := manyResources(b, c.Cluster, 300)
	behindOneAddress := func(flags ...string) route {
		return c.throughPawl(b, pawltest.Options{Upstreams: []cluster.Endpoint{balance(b, c.Endpoints()...).Endpoint}, Flags: flags})
	}
	routes := map[string]route{"no-client": behindOneAddress(), "256-unread": behindOneAddress("--cache=auto")}
	reader := connect(b, routes["256-unread"].Endpoint, routes["256-unread"].operator)
	for _, resource := range resources[len(resources)-256:] {
		awaitCached(b, reader, rawRequest{path: "/apis/" + resource.GroupVersion().String() + "/" + resource.Resource + "?resourceVersion=0"})
	}
	lines := []line{{name: "by default"}, {name: everyRound, flags: []string{everyRound}}}
	sizes := []int{20, 100, 300}
	nameOf := func(l line, size int) string { return fmt.Sprint(size, strings.Join(l.flags, "")) }
	for _, l := range lines {
		for _, size := range sizes {
			r := behindOneAddress(l.flags...)
			r.startOperator(b, resources[:size], everywhere)
			routes[nameOf(l, size)] = r
		}
	}
	routes["300-named"] = c.throughPawl(b, pawltest.Options{Upstreams: c.Endpoints()})
	routes["300-named"].startOperator(b, resources, everywhere)
	time.Sleep(settle)

	began := time.Now()
	for b.Loop() {
		time.Sleep(window)
	}
	counts := c.requests(b, began, began.Add(b.Elapsed()))
	perSecond := func(name string) float64 { return routes[name].among(counts) / b.Elapsed().Seconds() }
	b.ReportMetric(0, "ns/op")
	for name := range routes {
		b.ReportMetric(perSecond(name), name+"-req/s")
	}
	for i, l := range lines {
		lines[i].points = []point{{0, perSecond("no-client")}}
		for _, size := range sizes {
			lines[i].points = append(lines[i].points, point{size, perSecond(nameOf(l, size))})
		}
	}
	writeLoadPlot(b, lines)
}

// BenchmarkCostCPU has two apiservers serve the same informers by each route in turn, and reports what pawl adds to their
// and etcd's CPU time, in percent of a core: for 300 idle resources, and for one that has 500 events a second.
func BenchmarkCostCPU(b *testing.B) {
	c := newAuditedCluster(b, 2)
	compare := func(b *testing.B, rounds int, settle, window time.Duration, start func(route) (stop func())) {
		used := map[string]time.Duration{}
		for b.Loop() {
			for range rounds {
				for name, flags := range map[string][]string{"direct": nil, "pawl": {}, "every-round": {everyRound}} {
					r := c.direct(b)
					if flags != nil {
						r = c.throughPawl(b, pawltest.Options{Upstreams: []cluster.Endpoint{balance(b, c.Endpoints()...).Endpoint}, Flags: flags})
					}
					stop := start(r)
					time.Sleep(settle)
					used[name] -= c.cpu(b)
					time.Sleep(window)
					used[name] += c.cpu(b)
					stop()
					r.stop()
				}
			}
		}
		percent := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / window.Seconds() / float64(b.N*rounds) }
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(percent(used["direct"]), "direct-%core")
		b.ReportMetric(percent(used["pawl"]-used["direct"]), "added-%core")
		b.ReportMetric(percent(used["every-round"]-used["direct"]), "every-round-added-%core")
	}
	b.Run("busy", func(b *testing.B) {
		const writers, each = 10, 50
		admin := connect(b, c.APIServers[0].Endpoint, cluster.Admin)
		for range writers {
			go keepWriting(b.Context(), admin, newSubject(b, c.Cluster, 0), each)
		}
		stored := func() float64 {
			revision, err := strconv.ParseFloat(presentRevision(b, admin, configMapsIn("default")), 64)
			must(b, err)
			return revision
		}
		configMaps := []schema.GroupVersionResource{corev1.SchemeGroupVersion.WithResource("configmaps")}
		began, first := time.Now(), stored()
		compare(b, 2, liveBound/2, liveBound/2, func(r route) func() { return r.startOperator(b, configMaps, everywhere) })
		b.ReportMetric((stored()-first)/time.Since(began).Seconds(), "events/s")
	})
	b.Run("idle", func(b *testing.B) {
		resources := manyResources(b, c.Cluster, 300)
		compare(b, 1, liveBound, time.Minute, func(r route) func() { return r.startOperator(b, resources, everywhere) })
	})
}

// BenchmarkCostFailover times an event of one of 20 watched resources, whose apiserver has just begun to lag or has frozen.
// Each route has several pawls, which are started at random moments. The targets are 2 s with named upstreams and 5 s behind
// one address, where every twin is made to share the feeds' apiserver.
func BenchmarkCostFailover(b *testing.B) {
	const pawls = 5
	c := cluster.New(b, cluster.Options{APIServers: 2})
	keepStoreMoving(b, c)
	faulty, other := c.APIServers[1], connect(b, c.APIServers[0].Endpoint, cluster.Admin)
	for name, fault := range map[string]func(){"lag": func() { faulty.Relay.Hold() }, "freeze": faulty.Freeze} {
		b.Run(name, func(b *testing.B) {
			delays := map[string][]time.Duration{}
			for b.Loop() {
				s, watches := newSubject(b, c, 0), map[*rawWatch]string{}
				var balancers []*cluster.Balancer
				for range pawls {
					balancer := balance(b, faulty.Endpoint, c.APIServers[0].Endpoint)
					balancer.Pin(faulty.Endpoint)
					balancers = append(balancers, balancer)
					for way, upstreams := range map[string][]cluster.Endpoint{"named": {faulty.Endpoint, c.APIServers[0].Endpoint}, "balanced": {balancer.Endpoint}} {
						r := route{Endpoint: startRelayingPawl(b, upstreams).Endpoint, operator: cluster.Admin}
						r.startOperator(b, usualResources(), everywhere)
						watches[connect(b, r.Endpoint, r.operator).watch(b, watchFrom(s.collection, presentRevision(b, other, s.collection)))] = way
					}
					time.Sleep(rand.N(time.Second))
				}
				time.Sleep(liveBound)
				for _, balancer := range balancers {
					balancer.Pin()
				}
				time.Sleep(liveBound / 2)
				fault()
				revision := revisionOf(b, other.succeed(b, stepPatch(s.path, 1)))
				written := time.Now()
				for w, way := range watches {
					delays[way] = append(delays[way], w.expect(b, revision).Sub(written))
				}
				faulty.Thaw()
				must(b, c.Heal(b.Context()))
			}
			b.ReportMetric(0, "ns/op")
			for way, all := range delays {
				slices.Sort(all)
				b.ReportMetric(all[len(all)/2].Seconds(), way+"-median-s")
				b.ReportMetric(all[len(all)-1].Seconds(), way+"-slowest-s")
			}
		})
	}
}
