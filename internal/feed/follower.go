package feed

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A Stall is a watch that lacks an event.
type Stall struct {
	Resource schema.GroupResource
	Upstream *upstream.Upstream
	// For is how long the event has been known to exist.
	For time.Duration
	// Moved is set if the watch has left for another apiserver, and Continued if this stall has been told of before.
	Moved, Continued bool
}

// A Follower has a watch that pawl only relays probed as a feed is. Where a feed would move, it tells Spec.OnStall.
type Follower struct {
	feed *Feed
	// opening is set while the events may be those of the initial state, which come in any order.
	opening bool

	mu sync.Mutex
	// During a stall: when it began and was last found, and the latest event that the watch was found to lack.
	began, found time.Time
	missed       consistency.Revision
}

// Follow follows a watch from a revision or, for 0, one that opens with the current state. The result must be closed.
func (t *Tracker) Follow(ctx context.Context, spec Spec, resp *upstream.Response, from consistency.Revision) *Follower {
	f := &Feed{spec: spec, position: position{revision: from}, followed: true}
	o := &Follower{feed: f, opening: from == 0}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.stream = &stream{Response: resp, ctx: f.ctx, stop: o.wouldMove}
	t.add(f)
	return o
}

// Close leaves the watch open.
func (o *Follower) Close() {
	o.feed.cancel()
	o.feed.group.tracker.remove(o.feed)
}

// Through returns next, which reads the watch's events, with the follower looking on.
func (o *Follower) Through(next func() (wire.Event, error)) func() (wire.Event, error) {
	f := o.feed
	return func() (wire.Event, error) {
		if !o.opening { // A side watch needs an exact position.
			f.waiting.Store(int64(f.group.tracker.now()))
		}
		event, err := next()
		if f.waiting.Store(0); err != nil {
			return event, err
		}
		revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
		if o.opening = o.opening && ordered && event.Type == watch.Added; o.opening {
			f.update(func() { f.position.skipTo(revision) })
		} else {
			f.advance(event)
		}
		o.heard(revision, event.Type)
		return event, nil
	}
}

func (o *Follower) wouldMove(cause error) {
	move, ok := errors.AsType[*moveError](cause)
	if !ok || !move.isStall() {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	// A watch whose selector leaves the event out never shows that a stall has ended.
	continued := o.missed > 0 && time.Since(o.found) < MaxRest
	if !continued {
		o.began = move.known
	}
	o.found, o.missed = time.Now(), max(o.missed, move.missed)
	o.tell(continued)
}

// heard ends a stall. An event that was overdue shows that it lasted until now.
func (o *Follower) heard(revision consistency.Revision, change watch.EventType) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if revision > 0 && revision <= o.missed && change != watch.Bookmark {
		o.tell(true)
	}
	if revision >= o.missed {
		o.missed = 0
	}
}

func (o *Follower) tell(continued bool) {
	f := o.feed
	f.spec.OnStall(Stall{Resource: f.group.resource, Upstream: f.stream.Link.Upstream(), For: time.Since(o.began), Continued: continued})
}
