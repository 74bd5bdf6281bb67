package e2e

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A start is an operator that is started again and again on one route.
type start struct {
	turn
	first         time.Duration
	requests, cpu []float64
}

// compareStarts has an operator start directly and through pawl, and through the baseline if there is one, in turns.
// A start ends when every informer has synced. Its requests and CPU time are counted for a moment longer.
func compareStarts(b *testing.B, c auditedCluster, flags []string, resources []schema.GroupVersionResource, namespaces ...string) {
	const warmUp, rounds, afterwards = 3, 7, 300 * time.Millisecond
	options := pawltest.Options{Upstreams: c.Endpoints(), Flags: flags}
	routes := map[string]route{"direct": c.direct(b), "pawl": c.throughPawl(b, options)}
	if options.Program = pawltest.Baseline(); options.Program != "" {
		routes["baseline"] = c.throughPawl(b, options)
	}
	starts := map[string]*start{}
	var turns []*turn
	for name, r := range routes {
		s := &start{}
		s.take = func(context.Context) (time.Duration, error) {
			cpu, began := c.cpu(b), time.Now()
			stop := r.startOperator(b, resources, namespaces...)
			took := time.Since(began)
			s.first = cmp.Or(s.first, took)
			time.Sleep(afterwards)
			s.cpu = append(s.cpu, (c.cpu(b)-cpu).Seconds()*1000)
			ended := time.Now()
			stop()
			s.requests = append(s.requests, r.among(c.requests(b, began, ended)))
			time.Sleep(afterwards)
			return took, nil
		}
		starts[name], turns = s, append(turns, &s.turn)
	}
	takeTurns(b, warmUp, rounds, turns...)
	median := func(values []float64) float64 {
		return slices.Sorted(slices.Values(values[warmUp:]))[len(values[warmUp:])/2]
	}
	for name, s := range starts {
		b.ReportMetric(s.median(), name+"-ms")
		b.ReportMetric(s.first.Seconds()*1000, name+"-first-ms")
		b.ReportMetric(s.requests[0], name+"-first-requests")
		b.ReportMetric(median(s.requests), name+"-requests")
		// The count includes pawl's periodic checks, which fall into some starts and not into others.
		b.ReportMetric(slices.Min(s.requests[warmUp:]), name+"-least-requests")
		b.ReportMetric(median(s.cpu), name+"-plane-cpu-ms")
	}
	b.ReportMetric(starts["pawl"].median()/starts["direct"].median(), "pawl/direct")
}

// With its default, pawl would serve these starts from its cache after the third.
var uncached = []string{"--cache=none"}

// BenchmarkCostStart has the targets 45 requests for 20 resources, and 1.5 and 1.25 times direct for the others.
func BenchmarkCostStart(b *testing.B) {
	c := newAuditedCluster(b, 1)
	b.Run("20 resources", func(b *testing.B) { compareStarts(b, c, uncached, usualResources(), everywhere) })
	b.Run("1000 namespaces", func(b *testing.B) {
		var namespaces []string
		for i := range 1000 {
			namespaces = append(namespaces, fmt.Sprint("tenant-", i))
		}
		go keepWriting(b.Context(), connect(b, c.APIServers[0].Endpoint, cluster.Admin), newSubject(b, c.Cluster, 0), 10)
		compareStarts(b, c, uncached, []schema.GroupVersionResource{corev1.SchemeGroupVersion.WithResource("secrets")}, namespaces...)
	})
	b.Run("300 resources", func(b *testing.B) { compareStarts(b, c, uncached, manyResources(b, c.Cluster, 300), everywhere) })
}

// BenchmarkCostRestart is a start with 5,000 pods of 4 KB and a warm cache, whose proofs are lists or the witness's. The
// targets are half of direct's time, and a fifth of its CPU in the control plane.
func BenchmarkCostRestart(b *testing.B) {
	c := newAuditedCluster(b, 1)
	pods := c.APIServers[0].Client(cluster.Admin).CoreV1().Pods(newNamespace(b, c.Cluster))
	var creates errgroup.Group
	creates.SetLimit(8)
	for i := range 5000 {
		creates.Go(func() error {
			_, err := pods.Create(b.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", i), Annotations: map[string]string{"padding": strings.Repeat("x", 2500)}},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
			}, metav1.CreateOptions{})
			return err
		})
	}
	must(b, creates.Wait())
	flags := []string{"--cache=auto"}
	b.Run("lists", func(b *testing.B) { compareStarts(b, c, flags, usualResources(), everywhere) })
	flags = append(flags, "--etcd-endpoints="+c.Etcd.URLs()[0])
	b.Run("witness", func(b *testing.B) { compareStarts(b, c, flags, usualResources(), everywhere) })
}
