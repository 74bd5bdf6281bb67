package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// askAfter is how long an event has to come before an apiserver is asked whether there will be one.
	askAfter = 5 * time.Millisecond
	// applyTime is for the client to take an event from its connection into its informer.
	applyTime = time.Millisecond
	// maxDeleted bounds the objects of one name whose deletion is remembered during one write.
	maxDeleted = 16
)

var errNotShown = errors.New("the watch will not show the write")

// An Expectation is one watch during one write. It begins before the write is sent, because the answer to a delete has no
// revision and may come after its event.
type Expectation struct {
	watch  *Watch
	object Part
	// deleted has the revisions of the object's DELETED events, by UID. The watch's lock guards it.
	deleted map[string]consistency.Revision
}

// Expect begins a write of an object, whose name is empty if the write does not give it. The result must be closed.
func (w *Watch) Expect(object Part) *Expectation {
	e := &Expectation{watch: w, object: object}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.expected == nil {
		w.expected = map[*Expectation]struct{}{}
	}
	w.expected[e] = struct{}{}
	return e
}

// Close ends the write.
func (e *Expectation) Close() {
	e.watch.mu.Lock()
	defer e.watch.mu.Unlock()
	delete(e.watch.expected, e)
}

func (e *Expectation) sawDeleted(object wire.Meta, revision consistency.Revision) {
	if object.Name != e.object.Name || object.Namespace != e.object.Namespace || len(e.deleted) >= maxDeleted {
		return
	}
	if e.deleted == nil {
		e.deleted = map[string]consistency.Revision{}
	}
	e.deleted[object.UID] = revision
}

// sent returns the condition that the client has been sent a change, or that pawl cannot tell. It needs the watch's lock.
func (e *Expectation) sent(c Change) func() bool {
	w, leaves := e.watch, c.Kind == Deleted || e.watch.matches(c) == no
	return func() bool {
		deleted, wasDeleted := e.deleted[c.UID]
		return w.unplaced() || c.Revision != 0 && w.has(c.Revision) || leaves && wasDeleted && w.has(deleted)
	}
}

// Lacks reports whether the watch surely must show a change, and has not been sent it yet.
func (e *Expectation) Lacks(c Change) bool {
	if e.watch.shows(c) != yes {
		return false
	}
	sent := e.sent(c)
	e.watch.mu.Lock()
	defer e.watch.mu.Unlock()
	return !sent()
}

// Await waits until the watch has been sent a change, if it must show it. It returns when the client should have applied that.
func (e *Expectation) Await(ctx context.Context, c Change, late OnLate) (applied time.Time, err error) {
	w := e.watch
	switch shows := w.shows(c); {
	case shows == no:
		return time.Time{}, nil
	case shows == yes:
		err = w.awaitEvent(ctx, c.Revision, late, e.sent(c))
	case c.Kind == Unknown:
		err = w.CatchUp(ctx, c.Part, late)
	default:
		err = e.awaitIfShown(ctx, c, late)
	}
	if errors.Is(err, errNotShown) || errors.Is(err, ErrCannotList) {
		return time.Time{}, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flushedAt.Add(applyTime), err
}

// awaitIfShown waits for an event until an apiserver says that there will be none.
func (e *Expectation) awaitIfShown(ctx context.Context, c Change, late OnLate) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ask := time.AfterFunc(askAfter, func() {
		if !e.watch.willShow(ctx, c) {
			stop(errNotShown)
		}
	})
	defer ask.Stop()
	return e.watch.awaitEvent(ctx, c.Revision, late, e.sent(c))
}

// willShow asks whether the client holds the object or is about to. Where no apiserver can say, it reports false.
func (w *Watch) willShow(ctx context.Context, c Change) bool {
	selected := func(at consistency.Revision) (bool, error) {
		if at == 0 {
			return false, ErrCannotList
		}
		listed, err := w.Source.List(ctx, c.Part, at, nil)
		return listed.Objects > 0, err
	}
	if c.Kind != Created {
		held, err := selected(w.position())
		if err != nil && c.Revision != 0 {
			held, _ = selected(c.Revision - 1) // A quiet watch's position can be older than storage's history.
		}
		if held {
			return true
		}
	}
	if w.matches(c) == no {
		return false
	}
	enters, _ := selected(c.Revision)
	return enters
}
