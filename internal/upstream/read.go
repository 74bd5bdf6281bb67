package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"
)

const (
	// hedgeAfter is above a healthy quorum list's 100 ms wait for a progress
	// tick, and lets several attempts start within a lagging one's 3 s.
	hedgeAfter = 250 * time.Millisecond
	// freeHedgeAfter is when a read gets one hedge although others have used up the budget.
	freeHedgeAfter = time.Second
	// The budget pays for hedges, and is paid back for those that help. So hedging is free round one bad upstream,
	// and soon stops when the control plane is slow for everyone.
	hedgeBurst, hedgesPerSecond = 100, 5
	// spareHedges follow a route's attempts behind a single address, where every one of those may have led to the same apiserver.
	spareHedges = 8
	// unhealthyWait is how long a read waits when no upstream is healthy.
	unhealthyWait = 5 * time.Second
	// readTimeout is a little over the apiserver's own, whose answer is the better one.
	readTimeout = 65 * time.Second
)

// Read sends a request that is safe to repeat. A failure sends it to another
// upstream, and so does slowness, beside the first. If every upstream answers
// with a server error, the first such answer is returned.
func (p *Pool) Read(ctx context.Context, req *Request) (*Response, error) {
	deadline := time.Now().Add(retryFor)
	for {
		read := read{round: round{route: p.Route(req, nil)}, pool: p, req: req, began: time.Now()}
		resp, err := read.answer(ctx)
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

// A read is the policy of one round of Read.
type read struct {
	round
	pool  *Pool
	req   *Request
	began time.Time

	fallback *attempt   // the first to get a server error
	paid     int        // hedges taken from the budget
	hold     *hedgeHold // set once a list is slow
}

func (r *read) answer(ctx context.Context) (*Response, error) {
	resp, err := r.run(ctx, r, hedgeAfter)
	r.hold.release()
	switch {
	case r.fallback == nil:
	case err != nil && ctx.Err() == nil:
		return r.fallback.result(), nil
	default:
		r.fallback.discard()
	}
	return resp, err
}

// nextHedge varies: two reads that dialed in step would each get the same apiserver from a round-robin balancer every time.
func (*read) nextHedge() time.Duration { return hedgeAfter/2 + rand.N(hedgeAfter) } //nolint:gosec // Jitter.

func (r *read) hedge(ctx context.Context) error {
	waited, spare := time.Since(r.began), r.route.Left() == 0
	switch {
	case waited > readTimeout, waited > unhealthyWait && !r.pool.Healthy():
		return errNoAnswer
	case spare && (!r.pool.shared || r.started >= sharedAttempts+spareHedges), r.hold.taken():
		return nil
	case r.pool.hedges.Allow():
		r.paid++
	case len(r.running) > 1, waited < freeHedgeAfter:
		return nil
	}
	if spare {
		r.route.extend()
	}
	if link := r.running[0].link.Load(); r.hold == nil && r.req.Scout != nil && link != nil {
		r.hold = newHedgeHold(ctx, r.req, link)
	}
	go r.prepare(ctx, r.hold)()
	return nil
}

// take follows a failed attempt with another.
func (r *read) take(ctx context.Context, done *attempt) bool {
	if done.err == nil && done.resp.StatusCode < http.StatusInternalServerError {
		r.avoidSlower(done)
		return true
	}
	// A second server error suggests that the request is at fault, not the apiserver.
	again := r.route.Left() > 0 && (done.resp == nil || r.fallback == nil)
	if done.resp != nil && r.fallback == nil {
		r.fallback = done
	} else {
		done.discard()
	}
	// The attempts that remain may be waiting for the failed one.
	r.hold.release()
	r.hold = nil
	if again {
		failure := unsent{reason: Failed}
		errors.As(done.err, &failure)
		r.pool.failedOver(done.upstream, r.req, failure.reason)
		go r.prepare(ctx, nil)()
	}
	return false
}

// avoidSlower steers later requests away from the attempts that began before the one taken.
func (r *read) avoidSlower(taken *attempt) {
	for _, other := range r.running {
		link := other.link.Load()
		if other.order > taken.order {
			if link != nil && r.pool.shared && r.route.Left() == 0 {
				// Every link was slow. New ones may lead to a better apiserver.
				link.Retire()
			}
			continue
		}
		r.pool.refundHedges(r.paid)
		r.paid = 0
		r.pool.failedOver(other.upstream, r.req, Slow)
		if link != nil && r.pool.shared {
			link.Retire()
		}
		// Only a success shows that the resource exists: clients can name any.
		if taken.resp.StatusCode == http.StatusOK && !r.req.Resource.Empty() {
			other.upstream.markLagging(r.req.Resource, r.began)
		}
	}
}

// refundHedges pays the budget back. A Limiter adds the tokens of a negative request, up to its burst.
func (p *Pool) refundHedges(hedges int) { p.hedges.AllowN(time.Now(), -hedges) }
