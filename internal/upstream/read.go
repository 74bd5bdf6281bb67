package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// hedgeAfter is above a healthy quorum list's 100 ms wait for a progress
	// tick, and lets several attempts start within a lagging one's 3 s.
	hedgeAfter = 250 * time.Millisecond
	// freeHedgeAfter is when a read gets one hedge although others have used up the budget.
	freeHedgeAfter = time.Second
	// spareHedges follow a route's attempts behind a single address, where every one of those may have led to the same apiserver.
	spareHedges = 8
	// strandedAfter is how long a read waits when no upstream is healthy.
	strandedAfter = 5 * time.Second
	// readTimeout is a little over the apiserver's own, whose answer is the better one.
	readTimeout = 65 * time.Second
)

var errNoAnswer = errors.New("no answer in time")

// Read sends a request that is safe to repeat. A failure sends it to another
// upstream, and so does slowness, beside the first. If every upstream answers
// with a server error, the first such answer is returned.
func (p *Pool) Read(ctx context.Context, req *Request) (*Response, error) {
	deadline := time.Now().Add(patience)
	for {
		race := race{pool: p, req: req, route: p.Route(req, nil), began: time.Now()}
		resp, err := race.run(ctx)
		switch {
		case err == nil:
			return resp, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !pause(ctx, deadline):
			return nil, unavailable(err)
		}
	}
}

// A race is one round of attempts at a read.
type race struct {
	pool  *Pool
	req   *Request
	route *Route
	began time.Time

	running  []*runner
	finished chan *runner
	fallback *runner // the first to get a server error
	started  int     // attempts
	paid     int     // hedges taken from the budget
	gate     *gate   // set once a list is slow
}

// A runner is one attempt.
type runner struct {
	order    int // rises with each attempt
	upstream *Upstream
	link     atomic.Pointer[Link]
	cancel   context.CancelFunc
	resp     *Response
	err      error
}

// run makes the first attempt on the caller's goroutine. Most reads need no
// other, and are spared two trips through the scheduler.
func (r *race) run(ctx context.Context) (resp *Response, err error) {
	r.finished = make(chan *runner, r.route.Left()+spareHedges)
	first := r.attempt(ctx, nil)
	decided := make(chan struct{})
	slow := time.AfterFunc(hedgeAfter, func() {
		defer close(decided)
		r.hedge(ctx)
		resp, err = r.decide(ctx)
	})
	first()
	if slow.Stop() {
		return r.decide(ctx)
	}
	<-decided
	return resp, err
}

// decide starts further attempts until one wins or none is left, and ends the others.
func (r *race) decide(ctx context.Context) (*Response, error) {
	defer r.abandon()
	var tick <-chan time.Time
	for {
		// Setting a timer can wake another thread, so a read that is already answered sets none.
		if tick == nil && len(r.finished) == 0 {
			// Two reads that dialed in step would each get the same apiserver from a round-robin balancer every time.
			tick = time.After(hedgeAfter/2 + rand.N(hedgeAfter)) //nolint:gosec // Jitter.
		}
		select {
		case done := <-r.finished:
			r.running = slices.DeleteFunc(r.running, func(other *runner) bool { return other == done })
			if done.err == nil && done.resp.StatusCode < http.StatusInternalServerError {
				r.blame(done)
				return done.result(), nil
			}
			if !r.retry(ctx, done) {
				return r.giveUp(done.err)
			}
		case <-tick:
			tick = nil
			if waited := time.Since(r.began); waited > readTimeout || waited > strandedAfter && !r.pool.Healthy() {
				return r.giveUp(errNoAnswer)
			}
			r.hedge(ctx)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// attempt enters a runner and returns its work. It must pass the gate, if there is one.
func (r *race) attempt(ctx context.Context, gate *gate) func() {
	r.started++
	next := &runner{order: r.started, upstream: r.route.take()}
	ctx, next.cancel = context.WithCancel(ctx)
	r.running = append(r.running, next)
	return func() {
		next.resp, next.err = r.route.attempt(ctx, next.upstream, func(link *Link) {
			next.link.Store(link)
			gate.pass(ctx, link)
		})
		if next.err == nil && r.req.Check != nil {
			if err := r.req.Check(next.resp); err != nil {
				_ = next.resp.Body.Close()
				next.resp, next.err = nil, unsent{err, Refused}
			}
		}
		r.finished <- next
	}
}

// retry follows a failed attempt with another, and reports whether any is running.
func (r *race) retry(ctx context.Context, failed *runner) bool {
	// A second server error suggests that the request is at fault, not the apiserver.
	again := r.route.Left() > 0 && (failed.resp == nil || r.fallback == nil)
	if failed.resp != nil && r.fallback == nil {
		r.fallback = failed
	} else {
		failed.discard()
	}
	// The attempts that remain may be waiting for the failed one.
	r.gate.lift()
	r.gate = nil
	if again {
		failure := unsent{reason: Failed}
		errors.As(failed.err, &failure)
		r.pool.failedOver(failed.upstream, r.req, failure.reason)
		go r.attempt(ctx, nil)()
	}
	return len(r.running) > 0
}

func (r *race) hedge(ctx context.Context) {
	spare := r.route.Left() == 0
	if spare && (!r.pool.shared || r.started >= sharedAttempts+spareHedges) || r.gate.occupied() {
		return
	}
	if r.pool.hedges.spend() {
		r.paid++
	} else if len(r.running) > 1 || time.Since(r.began) < freeHedgeAfter {
		return
	}
	if spare {
		r.route.extend()
	}
	if link := r.running[0].link.Load(); r.gate == nil && r.req.Scout != nil && link != nil {
		r.gate = newGate(ctx, r.req, link)
	}
	go r.attempt(ctx, r.gate)()
}

// blame steers later requests away from the attempts that a later one overtook.
func (r *race) blame(winner *runner) {
	for _, loser := range r.running {
		link := loser.link.Load()
		if loser.order > winner.order {
			if link != nil && r.pool.shared && r.route.Left() == 0 {
				// Every link was slow. New ones may lead to a better apiserver.
				link.Retire()
			}
			continue
		}
		r.pool.hedges.refund(r.paid)
		r.paid = 0
		r.pool.failedOver(loser.upstream, r.req, Slow)
		if link != nil && r.pool.shared {
			link.Retire()
		}
		// Only a success shows that the resource exists: clients can name any.
		if winner.resp.StatusCode == http.StatusOK && !r.req.Resource.Empty() {
			loser.upstream.markLagging(r.req.Resource, r.began)
		}
	}
}

func (r *race) giveUp(err error) (*Response, error) {
	if r.fallback == nil {
		return nil, err
	}
	resp := r.fallback.result()
	r.fallback = nil
	return resp, nil
}

// abandon ends the attempts that were not returned.
func (r *race) abandon() {
	defer r.gate.lift()
	if r.fallback != nil {
		r.fallback.discard()
	}
	for _, loser := range r.running {
		loser.cancel()
	}
	if losers := len(r.running); losers > 0 {
		go func() {
			for range losers {
				(<-r.finished).discard()
			}
		}()
	}
}

func (r *runner) discard() {
	r.cancel()
	if r.resp != nil {
		_ = r.resp.Body.Close()
	}
}

func (r *runner) result() *Response {
	r.resp.OnClose(r.cancel)
	return r.resp
}
