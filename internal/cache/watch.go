package cache

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// maxBatch is how many changes a watcher takes at once, and so keeps in memory while it writes.
	maxBatch = 64
	// lastBookmark is how long before its deadline a watch gets a bookmark, as from the apiserver.
	lastBookmark = 2 * time.Second
	// fillWait is how long a watch from a revision waits for a fill, which may be too late for it.
	fillWait = time.Second
)

// ErrUnserved means that the cache cannot go on with a watch, and that an apiserver can, from its Position.
var ErrUnserved = errors.New("the cache no longer holds the watched history")

// A Sink takes a watch's events. An event's Object is valid only during Send.
type Sink interface {
	Send(wire.Event) error
	Flush() error
}

// A Watch is one client's watch of a collection. It has no queue: it is a place in the history.
type Watch struct {
	// Revision and Proof describe the opening state, if the watch has one.
	Revision consistency.Revision
	Proof    Proof

	collection *Collection
	request    *Request
	opening    []*object
	skip       consistency.Revision // the client has every change up to here
	wake       chan struct{}

	// Under the collection's lock.
	slot    int
	closed  bool
	next    uint64               // the number of the first change not yet taken
	reached consistency.Revision // of the last one taken
	due     bool                 // there is something to take
}

// Watch opens a watch, or returns nil. A need applies only if it opens with the current state.
// The watch must be closed.
func (c *Collection) Watch(ctx context.Context, req *Request, need Need) *Watch {
	w := &Watch{collection: c, request: req, wake: make(chan struct{}, 1)}
	if req.opening {
		shown := c.satisfy(ctx, req, need)
		if shown == nil {
			return nil
		}
		w.Revision, w.Proof, w.opening = shown.revision, shown.proof, shown.store.find(&req.selector)
		w.next, w.skip, w.reached = shown.next, shown.complete, shown.revision
	} else {
		c.touch()
		if !c.await(ctx, fillWait, func() bool { return c.store != nil || c.stalled() }) || !c.understands(req) {
			return nil
		}
		w.skip, w.reached = req.from, req.from
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	held := w.next >= c.history.first
	if !req.opening {
		w.next, held = c.history.after(req.from)
	}
	if c.store == nil || !held {
		return nil
	}
	c.hits.Add(1)
	c.fanout.add(w)
	return w
}

// Close ends the watch. It may be called again.
func (w *Watch) Close() {
	c := w.collection
	c.touch()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !w.closed {
		w.closed = true
		c.fanout.remove(w)
	}
}

// Header returns the headers of the response.
func (w *Watch) Header() http.Header {
	header := http.Header{}
	w.collection.setHeaders(header, w.request.Encoding().WatchContentType())
	return header
}

// Reached returns the revision up to which the watch has had all its events.
func (w *Watch) Reached() consistency.Revision {
	w.collection.mu.Lock()
	defer w.collection.mu.Unlock()
	return w.reached
}

// Run delivers events until ctx ends or the sink fails, or returns ErrExpired or ErrUnserved.
func (w *Watch) Run(ctx context.Context, sink Sink) error {
	if err := w.open(sink); err != nil {
		// No client can resume from among the opening events.
		return fmt.Errorf("%w: %w", ErrExpired, err)
	}
	bookmark := time.NewTimer(untilBookmark(ctx))
	defer bookmark.Stop()
	for bookmarkDue := false; ; {
		reached, err := w.catchUp(sink)
		if err == nil && bookmarkDue && w.request.bookmarks {
			err = w.sendBookmark(sink, reached, false)
		}
		if err != nil {
			return err
		}
		if err := sink.Flush(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.wake:
			bookmarkDue = false
		case <-bookmark.C:
			bookmarkDue = true
			bookmark.Reset(untilBookmark(ctx))
		}
	}
}

func untilBookmark(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > lastBookmark {
		return min(bookmarkInterval, time.Until(deadline)-lastBookmark)
	}
	return bookmarkInterval
}

func (w *Watch) open(sink Sink) error {
	for _, o := range w.opening {
		if err := w.send(sink, watch.Added, o, o.item, o.revision); err != nil {
			return err
		}
	}
	// Opening events are not in revision order, so the bookmark is the first place to resume from.
	if w.opening = nil; w.request.opening && w.request.bookmarks {
		return w.sendBookmark(sink, w.Revision, true)
	}
	return nil
}

// catchUp sends all the changes there are, and returns the revision reached.
func (w *Watch) catchUp(sink Sink) (consistency.Revision, error) {
	var batch [maxBatch]change
	for {
		n, reached, err := w.take(batch[:])
		for i := range n {
			if err := w.sendChange(sink, &batch[i]); err != nil {
				return 0, err
			}
		}
		if n < maxBatch {
			return reached, err
		}
	}
}

// take copies the next changes out of the history.
func (w *Watch) take(batch []change) (n int, reached consistency.Revision, err error) {
	c := w.collection
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case errors.Is(c.ended, ErrExpired):
		return 0, 0, c.ended
	case c.ended != nil || w.next < c.history.first:
		return 0, 0, ErrUnserved
	}
	n = copy(batch, c.history.changes[w.next-c.history.first:])
	w.next, w.due = w.next+uint64(n), false
	if n == len(batch) {
		w.reached = max(w.reached, batch[n-1].object.revision)
	} else {
		w.reached = max(w.reached, c.feed.revision)
	}
	return n, w.reached, nil
}

// sees returns the type of event that the watch gets for a change, or "".
func (w *Watch) sees(c *change) watch.EventType {
	if c.object.revision <= w.skip {
		return ""
	}
	return c.seenThrough(&w.request.selector)
}

func (w *Watch) sendChange(sink Sink, c *change) error {
	switch kind := w.sees(c); {
	case kind == "":
		return nil
	case kind == watch.Deleted && c.kind != watch.Deleted:
		// An object that leaves the selector is shown as it last matched, at the revision of the change.
		item, err := wire.WithResourceVersion(w.collection.key.Encoding, c.previous.item, c.object.revision.String())
		if err != nil {
			return err
		}
		return w.send(sink, kind, c.previous, item, c.object.revision)
	default:
		return w.send(sink, kind, c.object, c.object.item, c.object.revision)
	}
}

var objectBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (w *Watch) send(sink Sink, kind watch.EventType, o *object, item []byte, revision consistency.Revision) error {
	buffer := objectBuffers.Get().(*[]byte)
	defer objectBuffers.Put(buffer)
	format := &w.collection.format
	*buffer = format.AppendObject((*buffer)[:0], item)
	namespace, name := o.names()
	return sink.Send(wire.Event{
		Type: kind, Kind: format.Item, Object: *buffer,
		Meta: wire.Meta{Namespace: namespace, Name: name, UID: o.uid, ResourceVersion: revision.String()},
	})
}

func (w *Watch) sendBookmark(sink Sink, revision consistency.Revision, initialEventsEnd bool) error {
	format := &w.collection.format
	return sink.Send(wire.Event{
		Type: watch.Bookmark, Kind: format.Item,
		Meta:   wire.Meta{ResourceVersion: revision.String(), InitialEventsEnd: initialEventsEnd},
		Object: wire.Bookmark(format.Encoding, format.Item, revision.String(), initialEventsEnd),
	})
}
