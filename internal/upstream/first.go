package upstream

import (
	"context"
	"time"
)

// First makes the route's attempts until accept takes an answer, and closes the others; Left must be above 0. The next
// attempt starts when one fails, or beside one that has had no answer for the given interval. Each ends at the timeout.
// Unlike Read it spends no budget and blames no upstream: it is for a watch that has lost its stream.
func (r *Route) First(ctx context.Context, interval, timeout time.Duration, accept func(*Response) bool) (*Response, error) {
	p := &atIntervals{round: round{route: r, timeout: timeout}, interval: interval, due: time.Now().Add(interval), accept: accept}
	return p.run(ctx, p, interval)
}

// atIntervals is the policy of First.
type atIntervals struct {
	round
	interval time.Duration
	due      time.Time
	accept   func(*Response) bool
}

func (p *atIntervals) nextHedge() time.Duration { return time.Until(p.due) }

func (p *atIntervals) hedge(ctx context.Context) error {
	switch {
	case time.Now().Before(p.due):
	case p.route.vetProceeds():
		p.due = time.Now().Add(hedgeAfter)
	default:
		p.startNext(ctx)
	}
	return nil
}

func (p *atIntervals) take(ctx context.Context, done *attempt) bool {
	if done.err == nil && p.accept(done.resp) {
		return true
	}
	done.discard()
	p.startNext(ctx)
	return false
}

func (p *atIntervals) startNext(ctx context.Context) {
	if p.due = time.Now().Add(p.interval); p.route.Left() > 0 && ctx.Err() == nil {
		go p.prepare(ctx, nil)()
	}
}
