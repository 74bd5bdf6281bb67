package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// editedStream lets a function decide what becomes of each piece of a response's body.
type editedStream struct {
	http.ResponseWriter
	write func([]byte)
}

func (s editedStream) Write(piece []byte) (int, error) {
	s.write(piece)
	return len(piece), nil
}

func (s editedStream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// isLastingWatch leaves out pawl's short watches, which are probes.
func isLastingWatch(r *http.Request, resource string) bool {
	query := r.URL.Query()
	return query.Has("watch") && strings.HasSuffix(r.URL.Path, "/"+resource) && len(query.Get("timeoutSeconds")) != 1
}

// k3s-io/kine#577: a watch stays open and delivers nothing, on an apiserver that is otherwise well.
func TestLiveWatchLeavesASilentStream(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	var muted atomic.Bool
	var idleWatches atomic.Int32
	muteOpenWatches := func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if twin := strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata"); isLastingWatch(r, "podtemplates") && !twin {
			idleWatches.Add(1)
		}
		if !isLastingWatch(r, "configmaps") || muted.Load() {
			forward.ServeHTTP(w, r)
			return
		}
		forward.ServeHTTP(editedStream{w, func(piece []byte) {
			if !muted.Load() {
				_, _ = w.Write(piece) // A client that has gone ends the request.
			}
		}}, r)
	}
	faulty, other := c.Intercept(c.APIServers[0].Endpoint, muteOpenWatches), c.Intercept(c.APIServers[1].Endpoint, muteOpenWatches)
	a := newAudience(t, c, faulty.Endpoint, other.Endpoint)
	idle := "/api/v1/namespaces/" + a.namespace + "/podtemplates"
	var idlers []*rawWatch
	for _, pawl := range a.pawls {
		idlers = append(idlers, openWatch(t, cluster.HTTP2, pawl.Endpoint, a.user, rawRequest{path: idle + "?watch=true"}))
	}

	muted.Store(true)
	a.write(t, other.Endpoint)
	a.expectLive(t, silentBound)
	a.direct.expectSilent(t)
	awaitStep(t, connect(t, faulty.Endpoint, cluster.Admin), a.collection+"?resourceVersion=0", a.step)
	a.expectMoves(t, "silent")
	for _, w := range idlers {
		w.expectSilent(t)
	}
	if got := int(idleWatches.Load()); got != len(idlers) {
		t.Errorf("%d idle watches took %d upstream watches", len(idlers), got)
	}
}

func TestGuaranteeWatchesResumeInsideARevision(t *testing.T) {
	t.Parallel()
	const objects = 6
	c := sharedCluster(t)
	admin, collection := connect(t, c.APIServers[0].Endpoint, cluster.Admin), configMapsIn(newNamespace(t, c))
	createMany(t, admin, collection, objects)
	request := watchFrom(collection, presentRevision(t, admin, collection))
	deleteFromEtcd(t, c, collection)
	last := revisionOf(t, admin.succeed(t, post(collection, anyName)))

	// Each stream is cut one event later than the one before, and halfway through the next.
	var streams atomic.Int32
	cutter := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !isLastingWatch(r, "configmaps") {
			forward.ServeHTTP(w, r)
			return
		}
		left := streams.Add(1)
		forward.ServeHTTP(editedStream{w, func(piece []byte) {
			for line := range bytes.Lines(piece) {
				if left == 0 {
					_, _ = w.Write(line[:len(line)/2]) // The stream ends anyway.
					_ = http.NewResponseController(w).Flush()
					panic(http.ErrAbortHandler)
				}
				if _, _ = w.Write(line); bytes.HasSuffix(line, []byte("\n")) {
					left--
				}
			}
		}}, r)
	})
	untilLast := func(w *rawWatch) []string {
		return describeEvents(w.until(t, func(e watchedEvent) bool { return e.revision() == last }))
	}
	want := untilLast(admin.watch(t, request))

	// A client that resumes after its last event's revision loses the other deletions.
	direct := connect(t, cutter.Endpoint, cluster.Admin)
	first := direct.watch(t, request).change(t)
	if next := direct.watch(t, watchFrom(collection, first.revision())).change(t); first.change != watch.Deleted || next.revision() != last {
		t.Fatalf("directly, %s was followed by %s, want one deletion and then a gap", first, next)
	}

	streams.Store(0)
	got := untilLast(openWatch(t, cluster.HTTP2, startRelayingPawl(t, []cluster.Endpoint{cutter.Endpoint}).Endpoint, cluster.Admin, request))
	if !slices.Equal(got, want) || len(got) != objects+1 || streams.Load() < 2 {
		t.Errorf("over %d streams came %v, want %v", streams.Load(), got, want)
	}
}

func describeEvents(events []watchedEvent) (described []string) {
	for _, event := range events {
		described = append(described, fmt.Sprint(event))
	}
	return described
}
