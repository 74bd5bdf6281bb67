package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// calico#9622
func TestHarmlessRevisionFarAboveStorage(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	const far = "resourceVersion=999999999"
	concurrently(t, map[string]string{"a list": "?", "a get": "/subject?", "an exact list": "?resourceVersionMatch=Exact&"}, func(t *testing.T, form string) {
		s, server := newSubject(t, c, 0), c.APIServers[0].Endpoint
		var asked atomic.Int32
		counter := c.Intercept(server, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if strings.Contains(r.URL.RawQuery, far) {
				asked.Add(1)
			}
			forward.ServeHTTP(w, r)
		})
		read := rawRequest{path: s.collection + form + far}
		want := connect(t, server, cluster.Admin).do(t, read)
		got := connect(t, startPawl(t, []cluster.Endpoint{counter.Endpoint}).Endpoint, cluster.Admin).do(t, read)
		if want.code != http.StatusGatewayTimeout {
			t.Skipf("this version answers %s", want)
		}
		if _, status := decodeStatus(t, got); !storage.IsTooLargeResourceVersion(&apierrors.StatusError{ErrStatus: *status}) || asked.Load() != 1 {
			t.Errorf("after %d requests pawl answers %s, and the apiserver %s", asked.Load(), got, want)
		}
	})
}

// The stand-in answers as kube-apiserver does in the moment between its shutdown delay and its GOAWAY.
func TestHarmlessApiserverThatShutsDownBehindOneAddress(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s := newSubject(t, c, 0)
	var shuttingDown atomic.Bool
	leaving := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch {
		case !shuttingDown.Load():
			forward.ServeHTTP(w, r)
		case r.URL.Path == "/readyz":
			http.Error(w, "[-]shutdown failed", http.StatusInternalServerError)
		default:
			w.Header().Set("Retry-After", "1")
			http.Error(w, "apiserver is shutting down", http.StatusServiceUnavailable)
		}
	})
	balancer := balance(t, leaving.Endpoint, c.APIServers[1].Endpoint)
	balancer.Pin(leaving.Endpoint)
	direct := connect(t, balancer.Endpoint, cluster.Admin)
	direct.succeed(t, rawRequest{path: s.path})
	through := connect(t, startRelayingPawl(t, []cluster.Endpoint{balancer.Endpoint}).Endpoint, cluster.Admin)
	for range 300 { // More than one link takes.
		through.openUnread(t, watchFrom(s.collection, s.firstRevision))
	}

	balancer.Pin(c.APIServers[1].Endpoint)
	shuttingDown.Store(true)
	if answer := direct.do(t, rawRequest{path: s.path}); answer.code != http.StatusServiceUnavailable {
		t.Fatalf("directly: %s", answer)
	}
	through.succeed(t, rawRequest{path: s.path})
	through.succeed(t, stepPatch(s.path, 1))
}

func TestHarmlessEventsAtRevisionZeroComeInPages(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	namespace, direct := newNamespace(t, c), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	for i := range 5 {
		direct.succeed(t, post("/api/v1/namespaces/"+namespace+"/events",
			fmt.Sprintf(`{"metadata": {"name": "e%d"}, "involvedObject": {"namespace": %q}}`, i, namespace)))
	}
	through := connect(t, startPawl(t, c.Endpoints()).Endpoint, cluster.Admin)
	for _, group := range []string{"/api/v1", "/apis/events.k8s.io/v1"} {
		list := rawRequest{path: group + "/namespaces/" + namespace + "/events?resourceVersion=0&limit=2"}
		want := direct.succeed(t, list)
		if got := countItems(t, want); got != 2 {
			t.Fatalf("directly the page has %d items", got)
		}
		must(t, cacheDiff(want, through.succeed(t, list)))
	}
}

func TestHarmlessBookmarksOfACustomListKind(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server, crd := c.APIServers[0].Endpoint, cluster.CRD("listkind.example.com", "Gadget")
	crd.Spec.Names.ListKind = "GadgetCollection"
	_, err := c.InstallCRD(t.Context(), crd)
	must(t, err)
	empty := "/apis/listkind.example.com/v1/namespaces/" + newNamespace(t, c) + "/gadgets"
	streaming := rawRequest{path: empty + "?watch=1&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"}
	cached := connect(t, startPawl(t, []cluster.Endpoint{server}, "--cache=auto").Endpoint, cluster.Admin)
	direct := connect(t, server, cluster.Admin)
	awaitCached(t, cached, rawRequest{path: empty})

	for name, client := range map[string]rawClient{
		"direct": direct, "cached": cached,
		"forwarded": connect(t, startPawl(t, []cluster.Endpoint{server}, "--cache=none").Endpoint, cluster.Admin),
	} {
		if event, _ := client.watch(t, streaming).next(t); event.change != watch.Bookmark || event.object.GetKind() != "Gadget" {
			t.Errorf("%s: got %s of kind %q", name, event, event.object.GetKind())
		}
	}
}

// The stand-in answers the client's lists, and not pawl's checks, with an old one: storage as a second kine shows it.
func TestHarmlessLateListIsReadAgain(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, server := newSubject(t, c, 0), c.APIServers[0].Endpoint
	old := connect(t, server, cluster.Admin).succeed(t, rawRequest{path: s.collection})
	var lateFor, lateUntil atomic.Int64
	late := c.Intercept(server, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.URL.Path == s.collection && !r.URL.Query().Has("watch") && !strings.HasPrefix(r.UserAgent(), "pawl") {
			lateUntil.CompareAndSwap(0, time.Now().UnixNano()+lateFor.Load())
			if time.Now().UnixNano() < lateUntil.Load() {
				w.Header().Set("Content-Type", acceptJSON)
				_, _ = w.Write(old.body)
				return
			}
		}
		forward.ServeHTTP(w, r)
	})
	through := connect(t, startRelayingPawl(t, []cluster.Endpoint{late.Endpoint}).Endpoint, cluster.Admin)
	through.succeed(t, stepPatch(s.path, 1))
	read := func(from rawClient, query string, trail time.Duration) (int, error) {
		lateFor.Store(int64(trail))
		lateUntil.Store(0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		return readStep(ctx, from, rawRequest{path: s.collection + query})
	}

	if got, err := read(connect(t, late.Endpoint, cluster.Admin), "", time.Hour); got != 0 {
		t.Fatalf("directly: step %d (%v), want the stale 0", got, err)
	}
	for _, query := range []string{"", "?watch=1"} {
		if got, err := read(through, query, 2400*time.Millisecond); got != 1 {
			t.Errorf("%q: step %d (%v), want 1", query, got, err)
		}
	}
	if got, err := read(through, "", time.Hour); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("a list that never catches up gave step %d (%v), want a 503", got, err)
	}
}
