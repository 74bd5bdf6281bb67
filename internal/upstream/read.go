package upstream

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"
)

const (
	// hedgeAfter is above a healthy quorum list's 100 ms wait for a progress
	// tick, and lets several attempts start within a lagging one's 3 s.
	hedgeAfter = 250 * time.Millisecond
	// revisionWait is a little over the time for which an apiserver waits for a revision.
	revisionWait = 3500 * time.Millisecond
	// Until longWait a read's first hedge leaves a third of the budget to those that have begun. Behind a single address
	// it can take several hedges to find a good link, and only one that is found pays back.
	longWait = 2 * time.Second
	// scoutedHedge is the cost of a list's first hedge: a scout on each of two links, and the list.
	scoutedHedge = 3
	// spareHedges follow a route's attempts behind a single address, where every one of those may have led to the same apiserver.
	spareHedges = 8
	// unhealthyWait is how long a read waits when no upstream is healthy.
	unhealthyWait = 5 * time.Second
	// readTimeout is a little over the apiserver's own, whose answer is the better one.
	readTimeout = 65 * time.Second
)

// Read sends a request that is safe to repeat. A failure sends it to another upstream, and so does slowness, beside
// the first, as far as the budget allows. If no other upstream does better than a server error, that is the answer.
func (p *Pool) Read(ctx context.Context, req *Request) (*Response, error) {
	patience, budget := patience{began: time.Now()}, p.budgetOf(req)
	budget.earn(readShare)
	for {
		read := read{round: round{route: p.Route(req, req.Avoid)}, pool: p, req: req, budget: budget, began: time.Now(), lead: 1}
		resp, err := read.answer(ctx)
		switch {
		case err == nil:
			return resp, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case read.last || !patience.pause(ctx):
			return nil, unavailable(err)
		}
	}
}

// A read is the policy of one round of Read. retry.go has what it does about failures.
type read struct {
	round
	pool   *Pool
	req    *Request
	budget *budget
	began  time.Time

	lead int        // the order of the latest attempt that was no hedge
	paid float64    // taken from the budget
	hold *hedgeHold // set once a list is slow

	fallback *attempt  // has the error to answer with, if nothing better comes
	faults   int       // answers that were errors, and may be the request's own
	giveUp   time.Time // if set, when the fallback stands
	last     bool      // no other round may follow
}

func (r *read) answer(ctx context.Context) (*Response, error) {
	resp, err := r.run(ctx, r, hedgeAfter)
	r.hold.close()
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
	waited, oldest := time.Since(r.began), r.running[0]
	switch {
	case waited > readTimeout, waited > unhealthyWait && !r.pool.Healthy(), r.fallbackStands():
		return errNoAnswer
	case r.route.Left() == 0 && !r.mayExtend(), r.hold.taken(), !r.giveUp.IsZero(), r.faults >= maxFaults, r.req.MayWait && waited < revisionWait,
		r.route.vetProceeds():
		return nil
	}
	cost, leaving, link := 1.0, 0.0, oldest.link.Load()
	scouted := r.hold == nil && r.req.Scout != nil && link != nil
	if scouted {
		cost = scoutedHedge
	}
	if len(r.running) == 1 && waited < longWait {
		leaving = r.budget.most / 3
	}
	if !r.stranded() && !r.pay(cost, leaving) {
		return nil
	}
	if r.route.Left() == 0 {
		r.route.extend()
	}
	if scouted {
		r.hold = newHedgeHold(ctx, r.req, link)
	}
	go r.prepare(ctx, r.hold)()
	return nil
}

func (r *read) mayExtend() bool { return r.pool.shared && r.started < sharedAttempts+spareHedges }

// stranded reports whether the only attempt is at an upstream that has stopped serving. To leave it is no hedge.
func (r *read) stranded() bool {
	return !r.pool.shared && len(r.running) == 1 && r.running[0].upstream.latestHealth().failures > 0 && r.pool.Healthy()
}

func (r *read) pay(requests, leaving float64) bool {
	if !r.budget.spend(requests, leaving) {
		return false
	}
	r.paid += requests
	return true
}

func (r *read) take(ctx context.Context, done *attempt) bool {
	if done.err != nil || !r.stands(done) {
		r.follow(ctx, done)
		return false
	}
	// Under load a hedge can win by chance, but it is then about as slow as what it beat.
	clearly := done.order == r.lead || 2*time.Since(done.resp.Sent) < time.Since(r.began)
	if r.paid > 0 && done.order > 1 && clearly && done.resp.StatusCode != http.StatusTooManyRequests {
		r.budget.earn(r.paid + 1) // One more, or a crowd on a bad apiserver would leave it no faster than the first did.
	}
	r.avoidSlower(done)
	return true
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
		r.pool.failedOver(other.upstream, r.req, Slow)
		if link != nil && r.pool.shared {
			link.Retire()
		}
		// Only a success shows that the resource exists: clients can name any.
		if taken.resp.StatusCode == http.StatusOK && !r.req.Resource.Empty() {
			other.upstream.MarkLagging(r.req.Resource, r.began)
		}
	}
}
