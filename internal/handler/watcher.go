package handler

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// stallTimeout is how long a watcher may leave its connection's buffers full.
// Then it is cut off, and resumes from the last whole event that it has.
const stallTimeout = 10 * time.Second

// A watcher is the client's end of a watch.
type watcher struct {
	x        *exchange
	encoding wire.Encoding
	socket   *websocket.Conn // nil over plain HTTP
	opening  sync.Once       // ends when the client has the state that the watch starts from

	// listed is what is counted for the list that the watch opens from, until that has been sent.
	listed int
	queue  eventQueue
	broken error // the connection failed, or the client stalled
}

// stream answers a watch with the events that deliver sends. If deliver returns
// a *errors.StatusError, that is the last event; any other end is a clean one.
func (x *exchange) stream(header http.Header, encoding wire.Encoding, deliver func(*watcher) error) error {
	w := &watcher{x: x, encoding: encoding}
	if x.quorum && x.claim.Answer() >= 2*listPeek { // The list is longer than its head.
		w.listed = listBytes()
		if err := x.claim.HoldAnswer(w.listed, true); err != nil {
			return err
		}
	}
	x.sent = x.newDelivery()
	defer x.sent.End()
	x.note(fact{kind: watchAccepted})
	if !wsstream.IsWebSocketRequest(x.r) {
		x.w.start(http.StatusOK, header)
		w.run(deliver)
		return w.broken
	}
	handshake := http.Header{"Pawl-Read": {x.outcome.Served}, "Warning": header["Warning"]}
	websocket.Server{
		Config: websocket.Config{Header: handshake},
		Handler: func(socket *websocket.Conn) {
			w.socket = socket
			go func() {
				// Reading answers pings, and notices that the client has gone.
				_, _ = io.Copy(io.Discard, socket)
				x.end()
			}()
			w.run(deliver)
			_ = w.withDeadline(socket.Close)
		},
		Handshake: func(config *websocket.Config, _ *http.Request) error {
			config.Protocol = config.Protocol[:min(len(config.Protocol), 1)]
			return nil
		},
	}.ServeHTTP(&x.w, x.r)
	return nil
}

func (w *watcher) run(deliver func(*watcher) error) {
	err := w.flush()
	if err == nil {
		err = deliver(w)
	}
	var status *apierrors.StatusError
	if errors.As(context.Cause(w.x.ctx), &status) || errors.As(err, &status) {
		if status.ErrStatus.Code == http.StatusGone {
			w.x.note(fact{kind: maybeRestored})
		}
		w.add(watch.Error, wire.EncodeStatus(w.encoding, &status.ErrStatus))
	}
	// A client that is still there has an informer that will ask again, and holds its old objects until then.
	if w.flush() == nil && w.x.r.Context().Err() == nil && w.socket == nil {
		w.x.visit.CutOff(status != nil)
	}
}

// opened says that the client has been sent the state that its watch starts from, at a revision if that is known.
func (w *watcher) opened(revision consistency.Revision) {
	w.listed = 0
	w.x.claim.Sent(0)
	if w.broken == nil {
		w.opening.Do(func() { w.x.note(fact{kind: watchOpened, revision: revision}) })
	}
}

// follow goes on from a revision up to which the client has everything. If no apiserver does, it returns otherwise.
func (w *watcher) follow(from consistency.Revision, otherwise error) error {
	w.opened(from)
	if f := w.x.openFeed(from); f != nil {
		defer f.Close()
		if f.Encoding == w.encoding {
			return w.deliver(f)
		}
	}
	return otherwise
}

// deliver sends a feed's events until it or the watch ends.
func (w *watcher) deliver(f *feed.Feed) error {
	for {
		event, err := f.Next()
		if err != nil {
			return err
		}
		if err := errors.Join(w.send(eventRelayed, event), w.flush()); err != nil {
			return err
		}
	}
}

// send records an event as a fact of a kind, and queues it. flush sends what is queued.
func (w *watcher) send(kind factKind, event wire.Event) error {
	revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
	switch o := &w.x.options; {
	case event.Type != watch.Bookmark:
	case !o.AllowWatchBookmarks:
		return nil
	case !o.opensWithState() && revision <= o.asked:
		kind = bookmarkEchoed
	}
	if err := w.queue.makeRoom(&w.x.claim, event.Object); err != nil {
		return err
	}
	if err := w.x.record(fact{kind: kind, change: event.Type, object: event.Meta, revision: revision}); err != nil {
		return err
	}
	if !ordered {
		w.x.note(fact{kind: unprotected, reason: opaqueRevision})
	}
	w.add(event.Type, event.Object)
	if len(w.queue.bytes) >= chunkSize/2 {
		return w.flush()
	}
	return w.broken
}

func (w *watcher) add(change watch.EventType, object []byte) {
	if w.socket == nil {
		w.queue.bytes = wire.AppendFrame(w.queue.bytes, w.encoding, change, object)
		return
	}
	// Each event is a message of its own.
	w.queue.bytes = wire.AppendEvent(w.queue.bytes, w.encoding, change, object)
	_ = w.flush()
}

func (w *watcher) flush() error {
	if w.broken == nil {
		if w.listed == 0 { // Otherwise the window is counted already.
			w.x.claim.Sending(w.x.end)
		}
		w.broken = w.withDeadline(w.write)
		w.x.claim.Sent(w.listed)
	}
	if w.queue.empty(w.broken == nil); w.broken == nil {
		w.x.note(fact{kind: eventsFlushed})
	}
	return w.broken
}

func (w *watcher) write() error {
	switch {
	case w.socket == nil:
		if _, err := w.x.w.Write(w.queue.bytes); err != nil {
			return err
		}
		return http.NewResponseController(&w.x.w).Flush()
	case len(w.queue.bytes) == 0:
		return nil
	case w.encoding == wire.JSON:
		return websocket.Message.Send(w.socket, string(w.queue.bytes))
	default:
		return websocket.Message.Send(w.socket, w.queue.bytes)
	}
}

func (w *watcher) withDeadline(write func() error) error {
	setDeadline := http.NewResponseController(&w.x.w).SetWriteDeadline
	if w.socket != nil {
		setDeadline = w.socket.SetWriteDeadline
	}
	_ = setDeadline(time.Now().Add(stallTimeout))
	if err := write(); err != nil {
		return err
	}
	// Over HTTP/2 a deadline would end the stream even while it is idle.
	_ = setDeadline(time.Time{})
	return nil
}
