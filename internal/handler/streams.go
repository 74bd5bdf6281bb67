package handler

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// openStream registers a request that does not end by itself, until the returned function is called.
func (x *exchange) openStream() (closeStream func()) {
	x.ctx, x.end = context.WithCancel(x.ctx)
	if x.h.streams.Store(x, nil); x.h.Draining() {
		x.drain()
	}
	return func() {
		x.end()
		x.h.streams.Delete(x)
	}
}

func (x *exchange) drain() {
	time.AfterFunc(rand.N(time.Duration(x.h.drainPeriod.Load())), x.end) //nolint:gosec // Jitter.
}

// Drain begins a shutdown. It ends the streams spread over a period, so that their clients do not all come back at once.
func (h *Handler) Drain(period time.Duration) {
	h.drainPeriod.Store(int64(period))
	for x := range h.streams.Range {
		x.(*exchange).drain()
	}
}

// Draining reports whether Drain has been called.
func (h *Handler) Draining() bool { return h.drainPeriod.Load() > 0 }

// Streaming reports whether any stream is open.
func (h *Handler) Streaming() bool {
	for range h.streams.Range {
		return true
	}
	return false
}

// Ready says why clients should go elsewhere. A fence is no reason: they must reach its 503.
func (h *Handler) Ready() error {
	switch {
	case h.Draining():
		return errors.New("pawl is shutting down")
	case !h.Upstreams.Healthy():
		return errors.New("pawl can reach no healthy upstream")
	}
	return nil
}

// ApplyModes ends the watches that began in another mode than their user's. Their clients resume them in the new one.
func (h *Handler) ApplyModes() {
	for open := range h.streams.Range {
		if x := open.(*exchange); x.kind == kindWatch && x.observe != h.Modes.Observed(x.caller.User) {
			x.end()
		}
	}
}
