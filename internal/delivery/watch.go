// Package delivery knows how far each client's watch has been sent, and waits until that is far enough.
//
//	watch    one watch's position
//	change   whether a watch must show a write
//	expect   waiting for one write's event
//	catchup  waiting for everything committed so far
//
// Only a Source does I/O.
package delivery

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// ErrEnded means that a watch ended before it was sent what was waited for.
var ErrEnded = errors.New("the watch has ended")

// A Watch is one client's open watch. It is safe for concurrent use.
type Watch struct {
	Selection
	Source Source

	mu sync.Mutex
	// queued is the newest revision given to the connection, and flushed the newest that has left pawl, at flushedAt.
	queued, flushed consistency.Revision
	flushedAt       time.Time
	opened, ended   bool
	// placed is set once flushed is a revision at which the client's state is storage's. Opening events alone give none.
	placed   bool
	expected map[*Expectation]struct{}
	changed  chan struct{} // if not nil, closed at the next change
}

// Queue is told of each event, or bookmark, before it is written to the client.
func (w *Watch) Queue(change watch.EventType, object wire.Meta, revision consistency.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued, w.placed = max(w.queued, revision), w.placed || revision != 0 && (w.opened || change == watch.Bookmark)
	for e := range w.expected {
		e.saw(change, object, revision)
	}
}

// Flushed says that all queued events have left pawl.
func (w *Watch) Flushed() {
	w.change(func() { w.flushed, w.flushedAt = max(w.flushed, w.queued), time.Now() })
}

// Opened says that the client has the state at a revision, which is 0 if it is not known.
func (w *Watch) Opened(revision consistency.Revision) {
	w.change(func() { w.opened, w.flushed, w.placed = true, max(w.flushed, revision), w.placed || revision != 0 })
}

// End ends the watch, and every wait for it.
func (w *Watch) End() { w.change(func() { w.ended = true }) }

func (w *Watch) change(apply func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if apply(); w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// has reports whether the client was sent everything up to a revision. Opening events come in any order. The caller holds mu.
func (w *Watch) has(revision consistency.Revision) bool { return w.opened && w.flushed >= revision }

// unplaced reports whether pawl cannot tell what the client holds. The caller holds mu.
func (w *Watch) unplaced() bool { return w.opened && !w.placed }

// position returns the revision up to which the client was sent everything, or 0.
func (w *Watch) position() consistency.Revision {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.opened || !w.placed {
		return 0
	}
	return w.flushed
}

// await waits until done, which it calls with mu held.
func (w *Watch) await(ctx context.Context, done func() bool) error {
	for {
		w.mu.Lock()
		isDone, ended := done(), w.ended
		if !isDone && w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.mu.Unlock()
		switch {
		case isDone:
			return nil
		case ended:
			return ErrEnded
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// LateAfter is how long after it is known to exist an event is evidence of lag.
const LateAfter = 250 * time.Millisecond

// OnLate is told that a watch lacks an event for longer than LateAfter. The revision is the event's, or 0 if it is not known.
type OnLate func(*Watch, consistency.Revision)

// awaitEvent is await for an event that is known to exist.
func (w *Watch) awaitEvent(ctx context.Context, revision consistency.Revision, late OnLate, done func() bool) error {
	soon, cancel := context.WithTimeout(ctx, LateAfter)
	defer cancel()
	if err := w.await(soon, done); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
		return err
	}
	late(w, revision)
	return w.await(ctx, done)
}
