package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// searchTimeout is how long a feed looks for an upstream before it ends.
	searchTimeout = 4 * time.Second
	// searchPause separates two rounds over the upstreams.
	searchPause = 500 * time.Millisecond
	// sharedRounds is how often a feed whose stream had not failed looks for its history behind a single
	// address, where a crowd of feeds fills the good links as fast as they are dialed.
	sharedRounds = 3
	// goodAfter is how long a stream must last to count as good without having sent anything.
	goodAfter = 2 * time.Second
)

// A Reason says why a feed moved.
type Reason string

// The reasons for a move.
const (
	Ended   Reason = "ended"   // the apiserver ended the stream, or retired its connection
	Broken  Reason = "broken"  // the connection or the apiserver failed
	Lagging Reason = "lagging" // the apiserver's watch cache is behind
	Silent  Reason = "silent"  // this stream alone delivers nothing
)

// A moveError is the cause with which the tracker stops a stream.
type moveError struct {
	reason Reason
	// missed is the revision of an event that the next upstream must have. It may be 0.
	missed consistency.Revision
	// known is when that event was known to exist.
	known time.Time
}

// isStall reports whether there is evidence that the stream lacked an event.
func (e *moveError) isStall() bool { return e.missed > 0 && e.reason != Ended }

func (e *moveError) Error() string { return "the watch is " + string(e.reason) }

// A search is a feed's attempts to find an upstream that can continue it.
type search struct {
	moveError
	left     *upstream.Link
	deadline time.Time
	route    *upstream.Route
	rounds   int
	// ending is how the feed ends if no upstream in this round does better.
	ending error
	// leftGood is set if the stream that was left had not itself ended with an error.
	leftGood bool
	// behind is set once an apiserver has been found to lack the missed event too.
	behind atomic.Bool
}

// resume replaces a stream that ended with the given error.
func (f *Feed) resume(cause error) error {
	old := f.stream
	stopped := context.Cause(old.ctx)
	old.close()
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	// An apiserver may wait 3 s before it sends an error.
	status := (*apierrors.StatusError)(nil)
	failed, lasted := errors.As(cause, &status), time.Since(old.Sent)
	fresh := f.search == nil || errors.As(stopped, new(*moveError)) || lasted > goodAfter && (!failed || lasted > searchTimeout)
	if fresh {
		f.search = &search{moveError: why(cause, stopped), left: old.Link, deadline: time.Now().Add(searchTimeout), leftGood: !failed}
	}
	s := f.search
	if failed && !apiclient.Expired(s.ending) {
		s.ending = status
	}
	if s.leftGood && apiclient.Expired(cause) {
		f.group.tracker.retire(old.Link)
	}
	if f.position.lost {
		return cmp.Or(s.ending, io.EOF)
	}
	if err := f.find(s); err != nil {
		return err
	}
	if fresh && s.ending == nil {
		f.group.tracker.OnMove(f.group.resource, s.left.Upstream(), f.stream.Link.Upstream(), s.reason)
		if s.isStall() && f.spec.OnStall != nil {
			f.spec.OnStall(Stall{Resource: f.group.resource, Upstream: s.left.Upstream(), For: time.Since(s.known), Moved: true})
		}
	}
	return nil
}

func why(cause, stopped error) moveError {
	if e := (*moveError)(nil); errors.As(stopped, &e) {
		return *e
	}
	if errors.Is(cause, io.EOF) {
		return moveError{reason: Ended}
	}
	return moveError{reason: Broken}
}

// find goes on with a search until a stream is open.
func (f *Feed) find(s *search) error {
	for {
		if s.route == nil {
			f.nextRound(s)
		} else if s.route.Left() == 0 {
			if err := f.afterRound(s); err != nil {
				return err
			}
			f.nextRound(s)
		}
		if over, err := f.reopen(s); over {
			return err
		}
	}
}

// nextRound starts a round over the upstreams.
func (f *Feed) nextRound(s *search) {
	f.mu.Lock()
	f.position.skipTo(f.sideBookmark)
	from := f.position.resume()
	f.mu.Unlock()

	req := f.spec.Request(from, f.spec.timeLeft(f.ctx))
	if s.missed > 0 {
		req.Vet = f.vetReached(s)
	}
	s.rounds++
	s.route = f.group.tracker.pool.Route(req, s.left)
}

// afterRound says how the feed ends, or returns nil once it is time for another round.
func (f *Feed) afterRound(s *search) error {
	f.mu.Lock()
	closer := apiclient.Expired(s.ending) && f.position.complete()
	f.mu.Unlock()
	switch late := time.Now().After(s.deadline); {
	case closer:
		s.ending = nil
		return nil
	case apiclient.Expired(s.ending) && s.leftGood && s.rounds < sharedRounds && f.group.tracker.pool.Shared():
		return nil
	case s.ending != nil:
		return s.ending
	case late && s.behind.Load():
		// A relist is a quorum read, which a lagging apiserver still gets right.
		return apierrors.NewResourceExpired(fmt.Sprintf("pawl: no apiserver can deliver the event at revision %d; list again", s.missed))
	case late:
		return io.EOF
	}
	sleep(f.ctx, searchPause)
	return context.Cause(f.ctx)
}

// vetReached refuses a link whose watch cache does not hold a known event either.
func (f *Feed) vetReached(s *search) func(context.Context, *upstream.Link) error {
	return func(ctx context.Context, link *upstream.Link) error {
		p := f.prober()
		p.ctx = ctx // The search waits for an attempt that it has cancelled.
		have, err := p.cacheRevision(link)
		switch {
		case err == nil && have < s.missed:
			s.behind.Store(true)
			link.Lagging(f.group.resource, time.Now())
			return &s.moveError
		case errors.Is(err, context.DeadlineExceeded):
			return err
		default:
			return f.spec.vet(ctx, link)
		}
	}
}
