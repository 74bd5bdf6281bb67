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
	req    *Request
	cancel context.CancelFunc

	turn     chan struct{} // holds the right to send one hedge
	opened   atomic.Bool   // that right has been given
	answered atomic.Bool   // some hedge's link has answered
}

func newHedgeHold(ctx context.Context, req *Request, original *Link) *hedgeHold {
	h := &hedgeHold{req: req, turn: make(chan struct{}, 1)}
	// A link that has answered may still lose its storage a moment later.
	ctx, h.cancel = context.WithTimeout(ctx, unhealthyWait)
	go func() {
		scouting, cancel := context.WithTimeout(ctx, hedgeAfter)
		defer cancel()
		if code, err := original.get(scouting, req, req.Scout); err == nil && code == http.StatusOK {
			<-ctx.Done()
		}
		if !h.opened.Load() {
			h.open()
		}
	}()
	return h
}

func (h *hedgeHold) open() {
	h.opened.Store(true)
	select {
	case h.turn <- struct{}{}:
	default:
	}
}

// wait returns when a hedge may be sent over a link, or when ctx ends.
func (h *hedgeHold) wait(ctx context.Context, link *Link) {
	_, _ = link.get(ctx, h.req, h.req.Scout) // if the link fails, so will the hedge
	h.answered.Store(true)
	select {
	case <-h.turn:
	case <-ctx.Done():
	}
}

// taken reports whether a further hedge would be of no use.
func (h *hedgeHold) taken() bool { return h != nil && h.answered.Load() }

// pass lets one hedge take the place of an attempt that has failed.
func (h *hedgeHold) pass() {
	if h != nil {
		h.answered.Store(false)
		h.open()
	}
}

// close is for when no hedge waits any more.
func (h *hedgeHold) close() {
	if h != nil {
		h.cancel()
	}
}
