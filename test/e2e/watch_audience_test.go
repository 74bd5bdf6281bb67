package e2e

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// The bounds of the Live watches guarantee.
const liveBound, silentBound = 10 * time.Second, 90 * time.Second

// An audience is everyone who watches one subject through a fault: a direct
// watch of the faulty apiserver, and raw watches and an informer through each of
// several pawls, whose feeds all start on that apiserver.
type audience struct {
	subject
	direct    *rawWatch
	pawls     map[string]*pawltest.Pawl
	balancer  *cluster.Balancer
	watches   map[string]*rawWatch
	informers map[string]*countedInformer

	user cluster.Credential
	step int
	// unseen are the revisions written since the last check, and since is when the first was.
	unseen []string
	since  time.Time
}

func newAudience(t *testing.T, c *cluster.Cluster, faulty, other cluster.Endpoint) *audience {
	t.Helper()
	a := &audience{
		subject: newSubject(t, c, 0), user: newUser(t, c, cluster.Rule("list,watch", "", "*")), balancer: balance(t, faulty, other),
		watches: map[string]*rawWatch{}, informers: map[string]*countedInformer{},
	}
	a.balancer.Pin(faulty)
	defer a.balancer.Pin()
	a.pawls = map[string]*pawltest.Pawl{
		"named":    startRelayingPawl(t, []cluster.Endpoint{faulty, other}),
		"balanced": startRelayingPawl(t, []cluster.Endpoint{a.balancer.Endpoint}),
	}
	request := watchFrom(a.collection, presentRevision(t, connect(t, faulty, cluster.Admin), a.collection))
	a.direct = openWatch(t, cluster.HTTP2, faulty, a.user, request)
	for topology, pawl := range a.pawls {
		awaitHealthy(t, pawl)
		a.informers[topology] = startCountedInformer(t, pawl.Endpoint, a.user, a.namespace)
		for carrier, form := range map[string]rawRequest{
			"HTTP1":     {path: request.path + "&labelSelector=role%3Dsubject", accept: acceptJSON + asTable},
			"HTTP2":     {path: request.path + "&allowWatchBookmarks=true", accept: acceptProtobuf},
			"WebSocket": {path: request.path + "&fieldSelector=metadata.name%3Dsubject"},
		} {
			a.watches[topology+" "+carrier] = openWatch(t, watchCarriers[carrier], pawl.Endpoint, a.user, form)
		}
	}
	a.write(t, faulty)
	a.direct.expect(t, a.unseen...)
	a.expectLive(t, liveBound)
	return a
}

// awaitHealthy waits until pawl has checked every upstream, and so prefers the first.
func awaitHealthy(tb testing.TB, pawl *pawltest.Pawl) {
	tb.Helper()
	for _, upstream := range pawl.Upstreams {
		awaitMetric(tb, pawl, `pawl_upstream_healthy\{upstream="`+upstream.URL+`"\} 1`)
	}
}

func awaitMetric(tb testing.TB, pawl *pawltest.Pawl, pattern string) {
	tb.Helper()
	wanted := regexp.MustCompile(pattern)
	eventually(tb, func(ctx context.Context) error {
		metrics, err := pawl.Scrape(ctx, "/metrics")
		if err == nil && !wanted.MatchString(metrics) {
			err = fmt.Errorf("no %s among %q", pattern, regexp.MustCompile(`(?m)^pawl_(feed|upstream|resource).*`).FindAllString(metrics, -1))
		}
		return err
	})
}

// write changes the subject on an apiserver, so that no pawl learns of it from traffic.
func (a *audience) write(t *testing.T, through cluster.Endpoint) {
	t.Helper()
	writer := connect(t, through, cluster.Admin)
	defer writer.close()
	a.step++
	revision := revisionOf(t, writer.succeed(t, stepPatch(a.path, a.step)))
	if len(a.unseen) == 0 {
		a.since = time.Now()
	}
	a.unseen = append(a.unseen, revision)
}

// expectLive requires that each watch through pawl gets exactly what was written, in time, and that no informer asked again.
func (a *audience) expectLive(t *testing.T, bound time.Duration) {
	t.Helper()
	var slowest time.Duration
	for name, w := range a.watches {
		w.patience = max(w.patience, bound)
		took := w.expect(t, a.unseen...).Sub(a.since)
		if slowest = max(slowest, took); took > bound {
			t.Errorf("%s: the event came after %s, want at most %s", name, took, bound)
		}
	}
	t.Logf("step %d reached every watch within %s", a.step, slowest.Round(time.Millisecond))
	for _, informer := range a.informers {
		informer.expect(t, a.unseen[len(a.unseen)-1])
	}
	a.unseen = nil
}

func movesPattern(reasons string) string {
	return `pawl_feed_moves_total\{reason="(` + reasons + `)"\} [1-9]`
}

// expectMoves requires that every pawl reports moves, for a reason that matches a pattern.
func (a *audience) expectMoves(t *testing.T, reasons string) {
	t.Helper()
	for _, pawl := range a.pawls {
		awaitMetric(t, pawl, movesPattern(reasons))
	}
}

// moved is expectMoves as a question.
func (a *audience) moved(t *testing.T, reasons string) bool {
	t.Helper()
	for _, pawl := range a.pawls {
		metrics, err := pawl.Scrape(t.Context(), "/metrics")
		if must(t, err); !regexp.MustCompile(movesPattern(reasons)).MatchString(metrics) {
			return false
		}
	}
	return true
}

// countedInformer is a client-go informer of one namespace's ConfigMaps.
type countedInformer struct {
	store    cache.Store
	requests atomic.Int32
	// started is how many requests it took to start watching.
	started int32
}

type countingTransport struct {
	next  http.RoundTripper
	count *atomic.Int32
}

func (c countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.count.Add(1)
	return c.next.RoundTrip(r)
}

func startCountedInformer(t *testing.T, to cluster.Endpoint, as cluster.Credential, namespace string) *countedInformer {
	t.Helper()
	i, config := &countedInformer{}, to.Config(as)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, &i.requests} })
	client := kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient()
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(client, "configmaps", namespace, fields.Everything()), &corev1.ConfigMap{}, 0)
	go informer.RunWithContext(t.Context())
	eventually(t, func(context.Context) error {
		if !informer.HasSynced() {
			return fmt.Errorf("the informer has not synced after %d requests", i.requests.Load())
		}
		return nil
	})
	// It starts with a streaming list, which is also its watch.
	i.store, i.started = informer.GetStore(), i.requests.Load()
	return i
}

// expect requires that the informer comes to hold just the subject at a revision, over the watch that it started with.
func (i *countedInformer) expect(t *testing.T, revision string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		objects := i.store.List()
		if len(objects) != 1 || objects[0].(*corev1.ConfigMap).ResourceVersion != revision {
			return fmt.Errorf("the informer holds %v, want the subject at %s", objects, revision)
		}
		return nil
	})
	if again := i.requests.Load() - i.started; again > 0 {
		t.Errorf("the informer had to make %d more requests", again)
	}
}
