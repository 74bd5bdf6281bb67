package upstream

import (
	"context"
	"net/http"
	"sync/atomic"
)

// A hedgeHold holds back the hedges of a slow list. Copies of a large list would
// only add to the load that made it slow, so each link is first sent the
// request's scout. One hedge goes through: the first whose link answers, and
// only if the original's link does not. A nil one holds nothing back.
type hedgeHold struct {
	req *Request

	stuck    context.Context // ends when the original's link has failed its scout
	released context.Context
	cancel   context.CancelFunc
	answered atomic.Bool // some hedge's link has answered
}

func newHedgeHold(ctx context.Context, req *Request, original *Link) *hedgeHold {
	h := &hedgeHold{req: req}
	h.released, h.cancel = context.WithCancel(ctx)
	// A link that has answered may still lose its storage a moment later.
	stuck, cancelStuck := context.WithTimeout(h.released, unhealthyWait)
	h.stuck = stuck
	go func() {
		defer cancelStuck()
		ctx, cancel := context.WithTimeout(stuck, hedgeAfter)
		defer cancel()
		if code, err := original.get(ctx, req, req.Scout); err == nil && code == http.StatusOK {
			<-stuck.Done()
		}
	}()
	return h
}

// wait returns when a hedge may be sent over a link, or when ctx ends.
func (h *hedgeHold) wait(ctx context.Context, link *Link) {
	if h == nil {
		return
	}
	_, _ = link.get(ctx, h.req, h.req.Scout) // if the link fails, so will the hedge
	turn := h.released
	if h.answered.CompareAndSwap(false, true) {
		turn = h.stuck
	}
	select {
	case <-turn.Done():
	case <-ctx.Done():
	}
}

// taken reports whether a further hedge would be of no use.
func (h *hedgeHold) taken() bool { return h != nil && h.answered.Load() }

// release lets every hedge through.
func (h *hedgeHold) release() {
	if h != nil {
		h.cancel()
	}
}
