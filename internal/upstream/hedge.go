package upstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

var errNoAnswer = errors.New("no answer in time")

// A round runs attempts along a route, several at once, until one is taken or none is running. It is the one loop that
// hedges. Its policy starts all attempts but the first.
type round struct {
	route *Route
	// timeout, if set, is how long an attempt has to get its answer.
	timeout time.Duration

	running  []*attempt
	finished chan *attempt
	started  int
}

// A policy says when a round hedges, and which answer ends it. Its methods are never called at once.
type policy interface {
	// nextHedge returns how long from now hedge is next called.
	nextHedge() time.Duration
	// hedge may start an attempt beside those that are running. An error ends the round.
	hedge(context.Context) error
	// take reports whether a finished attempt ends the round. If not, the attempt is the policy's to discard, and it may
	// start another.
	take(context.Context, *attempt) bool
}

// An attempt is the request, sent to one upstream.
type attempt struct {
	order    int // rises with each attempt
	upstream *Upstream
	link     atomic.Pointer[Link]
	held     atomic.Bool // it is a hedge that its hold has not let through
	cancel   context.CancelFunc
	resp     *Response
	err      error
}

// run makes the first attempt on the caller's goroutine. Most requests need no other, and are spared two trips through
// the scheduler.
func (r *round) run(ctx context.Context, p policy, firstHedge time.Duration) (resp *Response, err error) {
	r.finished = make(chan *attempt, r.route.Left()+spareHedges)
	first := r.prepare(ctx, nil)
	decided := make(chan struct{})
	slow := time.AfterFunc(firstHedge, func() {
		defer close(decided)
		resp, err = r.decide(ctx, p, true)
	})
	first()
	if slow.Stop() {
		return r.decide(ctx, p, false)
	}
	<-decided
	return resp, err
}

// decide returns the answer that the policy takes, and ends the other attempts.
func (r *round) decide(ctx context.Context, p policy, hedgeDue bool) (*Response, error) {
	defer r.cancelRunning()
	var tick <-chan time.Time
	for {
		if hedgeDue {
			if err := p.hedge(ctx); err != nil {
				return nil, err
			}
			hedgeDue, tick = false, nil
		}
		// Setting a timer can wake another thread, so a request that is already answered sets none.
		if tick == nil && len(r.finished) == 0 {
			tick = time.After(p.nextHedge())
		}
		select {
		case done := <-r.finished:
			r.running = slices.DeleteFunc(r.running, func(other *attempt) bool { return other == done })
			if p.take(ctx, done) {
				return done.result(), nil
			}
			if len(r.running) == 0 {
				return nil, cmp.Or(done.err, errNoAnswer)
			}
		case <-tick:
			hedgeDue = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// prepare counts the route's next attempt as running, and returns its work. That waits for the hold, if there is one.
func (r *round) prepare(ctx context.Context, hold *hedgeHold) func() {
	r.started++
	next := &attempt{order: r.started, upstream: r.route.take()}
	ctx, next.cancel = context.WithCancel(ctx)
	next.held.Store(hold != nil)
	r.running = append(r.running, next)
	return func() {
		if r.timeout > 0 {
			defer time.AfterFunc(r.timeout, next.cancel).Stop()
		}
		next.resp, next.err = r.route.attempt(ctx, next.upstream, func(link *Link) {
			if next.link.Store(link); hold == nil {
				return
			}
			// A scout speaks for its own link only, so a hedge that must change links gives its turn back.
			if !next.held.Swap(true) {
				hold.pass()
			}
			hold.wait(ctx, link)
			next.held.Store(false)
		})
		r.finished <- next
	}
}

func (r *round) cancelRunning() {
	for _, other := range r.running {
		other.cancel()
	}
	if others := len(r.running); others > 0 {
		go func() {
			for range others {
				(<-r.finished).discard()
			}
		}()
	}
}

func (a *attempt) discard() {
	a.cancel()
	if a.resp != nil {
		_ = a.resp.Body.Close()
	}
}

func (a *attempt) result() *Response {
	a.resp.OnClose(a.cancel)
	return a.resp
}
