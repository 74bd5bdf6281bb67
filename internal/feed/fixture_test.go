package feed

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/test/bubble"
)

// The bounds of the Live watches guarantee.
const liveBound, silentBound = 10 * time.Second, 90 * time.Second

var pods = schema.GroupVersionResource{Version: "v1", Resource: "pods"}

// A world is a tracker and two apiservers, connected in memory. Feeds start on a.
type world struct {
	*testing.T
	*store
	a, b    *apiserver
	pool    *upstream.Pool
	tracker *Tracker
	// pinned makes the balancer choose a.
	pinned atomic.Bool
	// dialTime is how long a new connection takes.
	dialTime atomic.Int64

	movesMu sync.Mutex
	moves   map[Reason]int
}

// eachWorld runs a test in fake time, with named upstreams and behind a round-robin balancer.
func eachWorld(t *testing.T, test func(*world)) {
	t.Helper()
	for name, urls := range map[string][]string{"named": {"https://a", "https://b"}, "balanced": {"https://balancer"}} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) { test(newWorld(t, urls)) })
		})
	}
}

func newWorld(t *testing.T, urls []string) *world {
	s := &store{revision: 10, changed: make(chan struct{})}
	start := func() *apiserver { return &apiserver{store: s, start: 10, others: &apiserver{store: s, start: 10}} }
	w := &world{T: t, store: s, a: start(), b: start(), moves: map[Reason]int{}}
	w.pinned.Store(true)
	a, b := w.serve(w.a), w.serve(w.b)
	var dials atomic.Int32
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		time.Sleep(time.Duration(w.dialTime.Load()))
		if address == "b:443" || address == "balancer:443" && !w.pinned.Load() && dials.Add(1)%2 == 0 {
			return b.DialContext(ctx)
		}
		return a.DialContext(ctx)
	}
	var err error
	w.pool, err = upstream.New(upstream.Options{
		URLs: urls, Log: slog.New(slog.DiscardHandler),
		Cluster: &rest.Config{Host: urls[0], Dial: dial, Proxy: http.ProxyURL((*url.URL)(nil)), TLSClientConfig: rest.TLSClientConfig{Insecure: true}},
	})
	w.must(err)
	w.tracker = NewTracker(w.pool, Options{
		Rest: MaxRest, Domain: func(schema.GroupResource) string { return "core" },
		OnMove: func(_ schema.GroupResource, _, _ *upstream.Upstream, reason Reason) {
			w.movesMu.Lock()
			defer w.movesMu.Unlock()
			w.moves[reason]++
		},
	})
	go w.pool.Run(t.Context())
	go w.tracker.Run(t.Context())
	// A round of probes that has begun ends by itself.
	t.Cleanup(func() { time.Sleep(liveBound) })
	synctest.Wait()
	return w
}

func (w *world) serve(handler http.Handler) *bufconn.Listener {
	public, private, err := ed25519.GenerateKey(nil)
	w.must(err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	w.must(err)
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100}, // as kube-apiserver has it
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}, CurvePreferences: []tls.CurveID{tls.X25519},
		},
	}
	listener := bufconn.Listen(64 << 10)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	w.Cleanup(func() { _ = server.Close() })
	return listener
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) moved(reasons ...Reason) (count int) {
	synctest.Wait()
	w.movesMu.Lock()
	defer w.movesMu.Unlock()
	for _, reason := range reasons {
		count += w.moves[reason]
	}
	return count
}

// count sums something over both apiservers.
func (w *world) count(of func(*apiserver) int) int {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return of(w.a) + of(w.b)
}

func requests(a *apiserver) int { return a.requests + a.others.requests }
func twins(a *apiserver) int    { return a.twins }
func streams(a *apiserver) int  { return a.streams }

// A watcher takes a feed's events, without the bookmarks.
type watcher struct {
	*world
	changes chan change
	err     error // set before changes is closed
}

// watch opens a feed on a, at the present.
func (w *world) watch(namespace string) *watcher {
	w.Helper()
	return w.watchSpec(Spec{Scope: upstream.Scope{Resource: pods, Namespace: namespace}, Credential: identity.Own()})
}

func (w *world) watchSpec(spec Spec) *watcher {
	w.Helper()
	var from consistency.Revision
	w.edit(func() { from = w.revision })
	w.pinned.Store(true)
	defer w.pinned.Store(false)
	f, err := w.tracker.Open(w.Context(), spec, from)
	w.must(err)
	r := &watcher{world: w, changes: make(chan change, 1000)}
	go func() {
		defer close(r.changes)
		defer f.Close()
		for {
			event, err := f.Next()
			if r.err = err; err != nil {
				return
			}
			if event.Type != watch.Bookmark {
				r.changes <- changeOf(event)
			}
		}
	}()
	return r
}

// expect requires exactly these events within a bound.
func (r *watcher) expect(bound time.Duration, changes []change) {
	r.Helper()
	deadline := time.After(bound)
	for _, want := range changes {
		select {
		case got, open := <-r.changes:
			if !open {
				r.Fatalf("the feed ended with %v, want %v", r.err, want)
			} else if got != want {
				r.Fatalf("got %v, want %v", got, want)
			}
		case <-deadline:
			r.Fatalf("%v did not come within %s", want, bound)
		}
	}
}

// end requires that the feed ends within a bound, with no more events.
func (r *watcher) end(bound time.Duration) error {
	r.Helper()
	select {
	case got, open := <-r.changes:
		if open {
			r.Fatalf("got %v, want the feed's end", got)
		}
	case <-time.After(bound):
		r.Fatalf("the feed is still open after %s", bound)
	}
	return r.err
}

// touch modifies an object.
func (w *world) touch(namespace string) []change { return w.write(watch.Modified, namespace, "pod") }

// elsewhere writes to another resource.
func (w *world) elsewhere() { w.write("", "") }

// Len returns the number of open feeds.
func (t *Tracker) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := 0
	for _, g := range t.groups {
		n += len(g.feeds)
	}
	return n
}
