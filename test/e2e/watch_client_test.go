package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// overWebSocket is a third way to carry a watch.
const overWebSocket cluster.Protocol = "WebSocket"

// watchCarriers are named for subtests.
var watchCarriers = map[string]cluster.Protocol{"HTTP1": cluster.HTTP1, "HTTP2": cluster.HTTP2, "WebSocket": overWebSocket}

// watchPatience is for waits that no guarantee bounds.
const watchPatience = time.Minute

var configMapReader = cluster.Rule("get,list,watch", "", "configmaps")

// startRelayingPawl runs a pawl whose watches each have a feed, unless PAWL_TEST_FLAGS asks for the cache.
func startRelayingPawl(tb testing.TB, upstreams []cluster.Endpoint, flags ...string) *pawltest.Pawl {
	tb.Helper()
	if !strings.Contains(os.Getenv("PAWL_TEST_FLAGS"), "--cache=") {
		flags = append(flags, "--cache=none")
	}
	return startPawl(tb, upstreams, flags...)
}

// watchedEvent is an event as Kubernetes' own decoders read it.
type watchedEvent struct {
	change  watch.EventType
	object  unstructured.Unstructured
	arrived time.Time
}

func (e watchedEvent) revision() string { return e.object.GetResourceVersion() }

func (e watchedEvent) String() string {
	if e.change == watch.Error {
		return fmt.Sprintf("ERROR %v %v", e.object.Object["code"], e.object.Object["reason"])
	}
	return fmt.Sprintf("%s %s@%s", e.change, e.object.GetName(), e.revision())
}

// rawWatch is one watch request, which is never sent again.
type rawWatch struct {
	header http.Header
	events chan watchedEvent
	// patience is how long the next event may take.
	patience time.Duration
	// Once events is closed: nil for a clean end, and when it came.
	err   error
	ended time.Time
}

// openWatch returns once the headers have come. The watch has a connection of its own.
func openWatch(tb testing.TB, over cluster.Protocol, to cluster.Endpoint, as cluster.Credential, r rawRequest) *rawWatch {
	tb.Helper()
	if over == overWebSocket {
		return openWebSocketWatch(tb, to, as, r)
	}
	return connectBy(tb, over, to, as).watch(tb, r)
}

func (c rawClient) watch(tb testing.TB, r rawRequest) *rawWatch {
	tb.Helper()
	return readWatch(tb, c.openUnread(tb, r))
}

// openUnread starts a watch, and leaves its events to readWatch.
func (c rawClient) openUnread(tb testing.TB, r rawRequest) *http.Response {
	tb.Helper()
	response, err := c.open(tb.Context(), r)
	must(tb, err)
	tb.Cleanup(func() { response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		tb.Fatalf("%s: %s: %.300q", r.path, response.Status, text)
	}
	return response
}

func readWatch(tb testing.TB, response *http.Response) *rawWatch {
	if strings.HasPrefix(response.Header.Get("Content-Type"), acceptProtobuf) {
		frames, frame := protobuf.LengthDelimitedFramer.NewFrameReader(response.Body), make([]byte, 64<<10)
		return startReading(tb.Context(), response.Header, func() (watchedEvent, error) {
			n, err := frames.Read(frame)
			if err != nil {
				return watchedEvent{}, err
			}
			return decodeEvent(frame[:n], true)
		})
	}
	values := json.NewDecoder(response.Body)
	return startReading(tb.Context(), response.Header, func() (watchedEvent, error) {
		var value json.RawMessage
		if err := values.Decode(&value); err != nil {
			return watchedEvent{}, err
		}
		return decodeEvent(value, false)
	})
}

func openWebSocketWatch(tb testing.TB, to cluster.Endpoint, as cluster.Credential, r rawRequest) *rawWatch {
	tb.Helper()
	tlsConfig, err := rest.TLSConfigFor(to.Config(as))
	must(tb, err)
	header := http.Header{"Origin": {to.URL}, "Accept": {cmp.Or(r.accept, acceptJSON)}}
	if as.Token != "" {
		header.Set("Authorization", "Bearer "+as.Token)
	}
	dialer := websocket.Dialer{TLSClientConfig: tlsConfig, Subprotocols: r.header["Sec-Websocket-Protocol"]}
	socket, response, err := dialer.DialContext(tb.Context(), "wss://"+to.Addr()+r.path, header)
	must(tb, err)
	tb.Cleanup(func() { socket.Close() })
	return startReading(tb.Context(), response.Header, func() (watchedEvent, error) {
		kind, message, err := socket.ReadMessage()
		if websocket.IsCloseError(err, websocket.CloseNormalClosure) {
			return watchedEvent{}, io.EOF
		} else if err != nil {
			return watchedEvent{}, err
		}
		return decodeEvent(message, kind == websocket.BinaryMessage)
	})
}

func startReading(ctx context.Context, header http.Header, next func() (watchedEvent, error)) *rawWatch {
	w := &rawWatch{header: header, patience: watchPatience, events: make(chan watchedEvent, 128)}
	go func() {
		defer close(w.events)
		for ctx.Err() == nil {
			event, err := next()
			if err != nil {
				if w.ended = time.Now(); !errors.Is(err, io.EOF) {
					w.err = err
				}
				return
			}
			select {
			case w.events <- event:
			case <-ctx.Done():
			}
		}
	}()
	return w
}

var eventProtobuf = func() runtime.Decoder {
	types := runtime.NewScheme()
	if err := errors.Join(metav1.AddMetaToScheme(types), corev1.AddToScheme(types)); err != nil {
		panic(err)
	}
	return protobuf.NewSerializer(types, types)
}()

func decodeEvent(message []byte, isProtobuf bool) (watchedEvent, error) {
	event := watchedEvent{arrived: time.Now()}
	var outer metav1.WatchEvent
	if !isProtobuf {
		err := json.Unmarshal(message, &outer)
		event.change = watch.EventType(outer.Type)
		return event, cmp.Or(err, json.Unmarshal(outer.Object.Raw, &event.object.Object))
	}
	if err := outer.Unmarshal(message); err != nil {
		return event, err
	}
	event.change = watch.EventType(outer.Type)
	object, err := runtime.Decode(eventProtobuf, outer.Object.Raw)
	if err == nil {
		event.object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	}
	return event, err
}

// next returns the next event, bookmarks included, and false at the watch's end.
func (w *rawWatch) next(tb testing.TB) (watchedEvent, bool) {
	tb.Helper()
	select {
	case event, open := <-w.events:
		return event, open
	case <-time.After(w.patience):
		tb.Fatalf("the watch is open, and silent for %s", w.patience)
		return watchedEvent{}, false
	}
}

// until returns the events up to and including one that passes a test.
func (w *rawWatch) until(tb testing.TB, last func(watchedEvent) bool) (events []watchedEvent) {
	tb.Helper()
	for {
		event, open := w.next(tb)
		if !open {
			tb.Fatalf("the watch ended (%v) after %v", w.err, events[max(0, len(events)-5):])
		}
		if events = append(events, event); last(event) {
			return events
		}
	}
}

// change returns the next event that is not a bookmark.
func (w *rawWatch) change(tb testing.TB) watchedEvent {
	tb.Helper()
	events := w.until(tb, func(e watchedEvent) bool { return e.change != watch.Bookmark })
	return events[len(events)-1]
}

// expect requires that exactly these revisions come next, and returns when the first came.
func (w *rawWatch) expect(tb testing.TB, revisions ...string) (first time.Time) {
	tb.Helper()
	for _, want := range revisions {
		event := w.change(tb)
		if event.revision() != want {
			tb.Fatalf("got %s (%v), want the event at %s", event, event.object.Object["message"], want)
		}
		first = cmp.Or(first, event.arrived)
	}
	return first
}

// rest returns the events up to the watch's end.
func (w *rawWatch) rest(tb testing.TB) (events []watchedEvent) {
	tb.Helper()
	for event, open := w.next(tb); open; event, open = w.next(tb) {
		events = append(events, event)
	}
	return events
}

// expectSilent requires that the watch is open, and has had no event.
func (w *rawWatch) expectSilent(tb testing.TB) {
	tb.Helper()
	select {
	case event, open := <-w.events:
		tb.Errorf("got %s (open: %t), want a silent watch", event, open)
	default:
	}
}

// expectExpiry requires an in-stream 410 and then a clean end.
func (w *rawWatch) expectExpiry(tb testing.TB) {
	tb.Helper()
	if event := w.change(tb); event.String() != "ERROR 410 Expired" {
		tb.Fatalf("got %s, want an in-stream 410", event)
	}
	if events := w.rest(tb); len(events) > 0 || w.err != nil {
		tb.Errorf("after the 410 came %v and the error %v", events, w.err)
	}
}

// watchFrom is a watch of a collection that starts after a revision.
func watchFrom(collection, revision string) rawRequest {
	return rawRequest{path: collection + "?watch=true&resourceVersion=" + revision}
}

// presentRevision is that of a quorum list.
func presentRevision(tb testing.TB, from rawClient, collection string) string {
	tb.Helper()
	return revisionOf(tb, from.succeed(tb, rawRequest{path: collection + "?limit=1"}))
}
