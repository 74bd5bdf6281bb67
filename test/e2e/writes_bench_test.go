package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// A turn is one of several things that are timed in a shuffled order, so that a change in load falls on all alike.
type turn struct {
	// take returns how long the part that counts took.
	take  func(context.Context) (time.Duration, error)
	times []time.Duration
}

func timing(send func(context.Context) error) *turn {
	return &turn{take: func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		err := send(ctx)
		return time.Since(began), err
	}}
}

func takeTurns(b *testing.B, warmUp, rounds int, turns ...*turn) {
	random := rand.New(rand.NewPCG(1, 0))
	for b.Loop() {
		for round := range warmUp + rounds {
			for _, i := range random.Perm(len(turns)) {
				took, err := turns[i].take(b.Context())
				if must(b, err); round >= warmUp {
					turns[i].times = append(turns[i].times, took)
				}
			}
		}
	}
	b.ReportMetric(0, "ns/op")
}

// median is in milliseconds.
func (t *turn) median() float64 {
	return float64(slices.Sorted(slices.Values(t.times))[len(t.times)/2]) / float64(time.Millisecond)
}

// BenchmarkWritesByALeader times a create by the holder of a named Lease, and by that of another. The target is 1.03.
func BenchmarkWritesByALeader(b *testing.B) {
	c := cluster.New(b, cluster.Options{StockGC: true, NoRelay: true})
	var turns []*turn
	for _, flags := range [][]string{nil, {"--leader-lease=*"}} {
		leader := newCandidate(b, c, startPawl(b, c.Endpoints(), flags...).Endpoint, newNamespace(b, c), "leader")
		must(b, leader.lead(b.Context(), longLease))
		turns = append(turns, timing(leader.write))
	}
	takeTurns(b, 200, 3000, turns...)
	b.ReportMetric(turns[0].median(), "without-ms")
	b.ReportMetric(turns[1].median(), "with-ms")
	b.ReportMetric(turns[1].median()/turns[0].median(), "with/without")
}

// BenchmarkWritesEventsFirst creates, and looks into an informer at once. The targets are 1 miss in 1,000, at twice direct's time.
func BenchmarkWritesEventsFirst(b *testing.B) {
	const warmUp, rounds = 200, 5000
	c := cluster.New(b, cluster.Options{StockGC: true, NoRelay: true})
	turns, misses := map[string]*turn{}, map[string]int{}
	for name, through := range map[string]cluster.Endpoint{
		"direct":  c.APIServers[0].Endpoint,
		"cached":  startPawl(b, c.Endpoints(), "--events-first=*", "--cache=auto").Endpoint,
		"relayed": startPawl(b, c.Endpoints(), "--events-first=*", "--cache=none").Endpoint,
		"apart":   startPawl(b, c.Endpoints(), "--events-first=*", "--cache=none").Endpoint,
	} {
		writer := newCandidate(b, c, through, newNamespace(b, c), "writer")
		if name == "cached" {
			awaitCached(b, writer.connection, rawRequest{path: "/api/v1/namespaces/" + writer.namespace + "/configmaps?resourceVersion=0"})
		}
		// client-go gives a process's clients one connection. On another, the answer can overtake the event in the client.
		watcher := writer
		if name == "apart" {
			watcher = writer.through(b, through)
		}
		source := cache.NewListWatchFromClient(watcher.CoreV1().RESTClient(), "configmaps", writer.namespace, fields.Everything())
		informer := runInformer(b, cache.NewSharedInformer(source, &corev1.ConfigMap{}, 0))
		turns[name] = timing(func(ctx context.Context) error {
			created, err := writer.CoreV1().ConfigMaps(writer.namespace).Create(ctx,
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("child-", rand.Uint64())}}, metav1.CreateOptions{})
			if _, held, _ := informer.GetByKey(writer.namespace + "/" + created.Name); !held {
				misses[name]++
			}
			return err
		})
	}
	takeTurns(b, warmUp, rounds, turns["direct"], turns["cached"], turns["relayed"], turns["apart"])
	for name, t := range turns {
		b.ReportMetric(1000*float64(misses[name])/float64(b.N*(warmUp+rounds)), name+"-misses/1000")
		b.ReportMetric(t.median(), name+"-ms")
		if name != "direct" {
			b.ReportMetric(t.median()/turns["direct"].median(), name+"/direct")
		}
	}
}

// BenchmarkWritesHandOver times an acquisition by a standby with 20 informers. The target is 300 ms more than direct.
func BenchmarkWritesHandOver(b *testing.B) {
	c := cluster.New(b, cluster.Options{StockGC: true, NoRelay: true})
	var turns []*turn
	for _, through := range []cluster.Endpoint{c.APIServers[0].Endpoint, startPawl(b, c.Endpoints(), "--leader-lease=*").Endpoint} {
		namespace := newNamespace(b, c)
		leader, standby := newCandidate(b, c, through, namespace, "leader"), newCandidate(b, c, through, namespace, "standby")
		for _, resource := range usualResources() {
			watchForm{}.start(b, through, standby.as, resource, "")
		}
		acquisition := timing(func(ctx context.Context) error { return standby.lead(ctx, longLease) })
		turns = append(turns, &turn{take: func(ctx context.Context) (time.Duration, error) {
			for _, step := range []func(context.Context) error{
				standby.release, func(ctx context.Context) error { return leader.lead(ctx, longLease) }, leader.write, leader.release,
			} {
				must(b, step(ctx))
			}
			return acquisition.take(ctx)
		}})
	}
	takeTurns(b, 2, 30, turns...)
	b.ReportMetric(turns[0].median(), "direct-ms")
	b.ReportMetric(turns[1].median(), "pawl-ms")
	b.ReportMetric(float64(slices.Max(turns[1].times))/float64(time.Millisecond), "slowest-pawl-ms")
}
