package upstream

import (
	"context"
	"net/http"
	"sync/atomic"
)

// A gate holds back the hedges of a slow list. Copies of a large list would
// only add to the load that made it slow, so each link is first sent the
// request's scout. One hedge goes through: the first whose link answers, and
// only if the original's link does not. A nil gate holds nothing back.
type gate struct {
	req *Request

	stuck    context.Context // ends when the original's link has failed its scout
	lifted   context.Context
	cancel   context.CancelFunc
	answered atomic.Bool // some hedge's link has answered
}

func newGate(ctx context.Context, req *Request, original *Link) *gate {
	g := &gate{req: req}
	g.lifted, g.cancel = context.WithCancel(ctx)
	// A link that has answered may still lose its storage a moment later.
	stuck, giveUp := context.WithTimeout(g.lifted, strandedAfter)
	g.stuck = stuck
	go func() {
		defer giveUp()
		ctx, cancel := context.WithTimeout(stuck, hedgeAfter)
		defer cancel()
		if code, err := original.get(ctx, req, req.Scout); err == nil && code == http.StatusOK {
			<-stuck.Done()
		}
	}()
	return g
}

// pass returns when a hedge may be sent over a link, or when ctx ends.
func (g *gate) pass(ctx context.Context, link *Link) {
	if g == nil {
		return
	}
	_, _ = link.get(ctx, g.req, g.req.Scout) // if the link fails, so will the hedge
	turn := g.lifted
	if g.answered.CompareAndSwap(false, true) {
		turn = g.stuck
	}
	select {
	case <-turn.Done():
	case <-ctx.Done():
	}
}

// occupied reports whether a further hedge would be of no use.
func (g *gate) occupied() bool { return g != nil && g.answered.Load() }

// lift lets every hedge through.
func (g *gate) lift() {
	if g != nil {
		g.cancel()
	}
}
