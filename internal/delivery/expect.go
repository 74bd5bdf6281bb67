package delivery

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// askAfter is how long an event has to come before an apiserver is asked whether there will be one.
	askAfter = 5 * time.Millisecond
	// maxDeleted bounds the objects of one name whose deletion is remembered during one write.
	maxDeleted = 16
)

var errNotShown = errors.New("the watch will not show the write")

// An Expectation is one watch during one write. It begins before the write is sent, because the answer to a delete has no
// revision and may come after its event.
type Expectation struct {
	watch  *Watch
	object Part
	// deleted has the revision of each UID's latest event, if that is DELETED. The watch's lock guards it.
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

func (e *Expectation) saw(change watch.EventType, object wire.Meta, revision consistency.Revision) {
	delete(e.deleted, object.UID) // It may have come back into the selector.
	if change != watch.Deleted || e.object != (Part{object.Namespace, object.Name}) || len(e.deleted) >= maxDeleted {
		return
	}
	if e.deleted == nil {
		e.deleted = map[string]consistency.Revision{}
	}
	e.deleted[object.UID] = revision
}

// sent returns the condition that the client has been sent a change, or that pawl cannot tell. It needs the watch's lock.
func (e *Expectation) sent(c Change) func() bool {
	w := e.watch
	return func() bool {
		deleted, wasDeleted := e.deleted[c.UID]
		return w.unplaced() || c.Revision != 0 && w.has(c.Revision) || c.Kind == Deleted && wasDeleted && w.has(deleted)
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

// AwaitLacking waits for a change that the watch Lacks, until it comes or either ends.
func (e *Expectation) AwaitLacking(ctx context.Context, c Change, late OnLate) {
	_ = e.watch.awaitEvent(ctx, c.Revision, late, e.sent(c))
}

// Await waits until the watch has been sent a change, if it must show it. It returns when the watch was last sent anything.
func (e *Expectation) Await(ctx context.Context, c Change, late OnLate) (sent time.Time, err error) {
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
		err = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flushedAt, err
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

// willShow asks whether the watch selects the object just before the change or after it. Where no apiserver can ever say,
// it reports false. A deletion has no revision to ask about, so there it waits until nothing can be left to show.
func (w *Watch) willShow(ctx context.Context, c Change) bool {
	if c.Revision == 0 {
		_ = w.CatchUp(ctx, c.Part, func(*Watch, consistency.Revision) {})
		return false
	}
	selected := func(at consistency.Revision) bool {
		listed, err := w.Source.List(ctx, c.Part, at, nil)
		return !errors.Is(err, ErrNoHistory) && (err != nil || listed.Objects > 0)
	}
	return c.Kind != Created && selected(c.Revision-1) || w.matches(c) != no && selected(c.Revision)
}
