package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// BenchmarkWatchLatency times how much later than on a direct watch each event
// of a 2 KB object arrives through pawl. The target for the median is 1 ms.
func BenchmarkWatchLatency(b *testing.B) {
	const warmUp, writes = 200, 3000
	c := cluster.New(b, cluster.Options{StockGC: true, NoRelay: true})
	server, s := c.APIServers[0].Endpoint, newSubject(b, c, 1500)
	admin := connect(b, server, cluster.Admin)
	request := watchFrom(s.collection, presentRevision(b, admin, s.collection))
	request.accept = acceptProtobuf
	direct := openWatch(b, cluster.HTTP2, server, cluster.Admin, request)
	proxied := openWatch(b, cluster.HTTP2, startRelayingPawl(b, c.Endpoints()).Endpoint, cluster.Admin, request)

	var added []time.Duration
	for b.Loop() {
		for range warmUp + writes {
			revision := revisionOf(b, admin.succeed(b, stepPatch(s.path, len(added)+1)))
			added = append(added, proxied.expect(b, revision).Sub(direct.expect(b, revision)))
		}
	}
	added = slices.Sorted(slices.Values(added[warmUp:]))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(added[len(added)/2].Microseconds()), "added-p50-µs")
	b.ReportMetric(float64(added[len(added)*99/100].Microseconds()), "added-p99-µs")
}

func usageOf(b *testing.B, processes ...*process.Process) (total process.Usage) {
	b.Helper()
	for _, p := range processes {
		usage, err := p.Usage()
		must(b, err)
		total.CPU, total.Memory = total.CPU+usage.CPU, total.Memory+usage.Memory
	}
	return total
}

// BenchmarkWatchMemory measures how much pawl's resident memory grows for each
// of 5,000 watches that have had their opening event. The target is 100 KB.
func BenchmarkWatchMemory(b *testing.B) {
	const watches = 5000
	c := cluster.New(b, cluster.Options{NoRelay: true})
	s := newSubject(b, c, 1500)
	request := watchFrom(s.collection, s.firstRevision)
	for _, way := range []struct {
		carrier       string
		perConnection int
	}{{"HTTP2", 100}, {"HTTP2", 1}, {"HTTP1", 1}, {"WebSocket", 1}} {
		b.Run(fmt.Sprintf("%s, %d per connection", way.carrier, way.perConnection), func(b *testing.B) {
			for b.Loop() {
				pawl := startRelayingPawl(b, c.Endpoints())
				before := usageOf(b, pawl.Process)
				for range watches / way.perConnection {
					if way.perConnection == 1 {
						openWatch(b, watchCarriers[way.carrier], pawl.Endpoint, cluster.Admin, request).change(b)
						continue
					}
					client := connect(b, pawl.Endpoint, cluster.Admin)
					for range way.perConnection {
						client.watch(b, request).change(b)
					}
				}
				time.Sleep(liveBound) // Some rounds of probes.
				b.ReportMetric(float64(usageOf(b, pawl.Process).Memory-before.Memory)/watches/1000, "KB/watch")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkWatchIdleCPU measures what 1,000 idle watches over 50 resources cost two apiservers, in percent of a core.
// Three clusters run side by side: watched directly, through a pawl that names the apiservers, and through a pawl behind
// a balancer. The target is 5 more than direct.
func BenchmarkWatchIdleCPU(b *testing.B) {
	const window = 70 * time.Second // Longer than the wait for a bookmark.
	apiservers := map[string][]*process.Process{}
	for name, route := range map[string]func(*cluster.Cluster) cluster.Endpoint{
		"direct": func(c *cluster.Cluster) cluster.Endpoint { return c.APIServers[0].Endpoint },
		"named":  func(c *cluster.Cluster) cluster.Endpoint { return startRelayingPawl(b, c.Endpoints()).Endpoint },
		"balanced": func(c *cluster.Cluster) cluster.Endpoint {
			return startRelayingPawl(b, []cluster.Endpoint{balance(b, c.Endpoints()...).Endpoint}).Endpoint
		},
	} {
		// As kubeadm sets it. Each watch cache then gets ahead of the other in turn, which is the costly case.
		etcd := cluster.EtcdOptions{ProgressNotifyInterval: 5 * time.Second}
		c := cluster.New(b, cluster.Options{APIServers: 2, StockGC: true, NoRelay: true, Etcd: etcd})
		watchIdly(b, c, route(c))
		keepStoreMoving(b, c)
		apiservers[name] = []*process.Process{c.APIServers[0].Process, c.APIServers[1].Process}
	}
	time.Sleep(liveBound)

	used := map[string]time.Duration{}
	for b.Loop() {
		for name, servers := range apiservers {
			used[name] -= usageOf(b, servers...).CPU
		}
		time.Sleep(window)
		for name, servers := range apiservers {
			used[name] += usageOf(b, servers...).CPU
		}
	}
	percent := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / b.Elapsed().Seconds() }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percent(used["direct"]), "direct-%core")
	b.ReportMetric(percent(used["named"]-used["direct"]), "named-added-%core")
	b.ReportMetric(percent(used["balanced"]-used["direct"]), "balanced-added-%core")
}

// watchIdly opens 20 watches on each of 50 built-in resources, each in another namespace where the resource has them.
func watchIdly(b *testing.B, c *cluster.Cluster, through cluster.Endpoint) {
	b.Helper()
	const resources, each = 50, 20
	lists, err := c.APIServers[0].Client(cluster.Admin).Discovery().ServerPreferredResources()
	must(b, err)
	lists = discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists)
	slices.SortFunc(lists, func(a, b *metav1.APIResourceList) int { return cmp.Compare(a.GroupVersion, b.GroupVersion) })
	var paths [][]string
	for _, list := range slices.Backward(lists) {
		prefix := strings.Replace("/apis/"+list.GroupVersion, "/apis/v1", "/api/v1", 1)
		for _, resource := range list.APIResources {
			collections := slices.Repeat([]string{prefix + "/" + resource.Name}, each)
			for i := range collections {
				if resource.Namespaced {
					collections[i] = fmt.Sprintf("%s/namespaces/idle-%d/%s", prefix, i, resource.Name)
				}
			}
			paths = append(paths, collections)
		}
	}
	if len(paths) < resources {
		b.Fatalf("this version has only %d resources to watch", len(paths))
	}
	from := presentRevision(b, connect(b, c.APIServers[0].Endpoint, cluster.Admin), configMapsIn("default"))
	for i := range each {
		operator := connect(b, through, cluster.Admin)
		for _, collections := range paths[:resources] {
			response := operator.openUnread(b, rawRequest{path: watchFrom(collections[i], from).path + "&allowWatchBookmarks=true"})
			go func() {
				// A watch that has ended costs nothing.
				if _, err := io.Copy(io.Discard, response.Body); b.Context().Err() == nil {
					b.Errorf("the watch of %s ended: %v", collections[i], err)
				}
			}()
		}
	}
}

// keepWriting writes so many times a second.
func keepWriting(ctx context.Context, through rawClient, s subject, perSecond int) {
	for step, tick := 1, time.Tick(time.Second/time.Duration(perSecond)); ctx.Err() == nil; step++ {
		_, _ = through.ok(ctx, stepPatch(s.path, step)) // The next tick brings another.
		<-tick
	}
}

// keepStoreMoving renews a Lease once a second, as a real cluster's nodes and leaders do.
func keepStoreMoving(tb testing.TB, c *cluster.Cluster) {
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + newNamespace(tb, c) + "/leases"
	admin := connect(tb, c.APIServers[0].Endpoint, cluster.Admin)
	admin.succeed(tb, post(leases, `{"metadata": {`+stepMetadata(0)+`}}`))
	go keepWriting(tb.Context(), admin, subject{path: leases + "/subject"}, 1)
}
