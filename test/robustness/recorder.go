package main

import (
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// A recorder gathers a history from many goroutines.
type recorder struct {
	began time.Time

	mu      sync.Mutex
	history history.History
}

func (r *recorder) now() history.Time { return time.Since(r.began) }

func (r *recorder) record(change func(*history.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.history)
}

// finish records an operation that has just returned.
func (r *recorder) finish(op *history.Operation, err error) {
	op.Return = r.now()
	if err != nil {
		op.Code, op.Error, op.Objects = 0, err.Error(), nil
	}
	r.record(func(h *history.History) { h.Operations = append(h.Operations, *op) })
}
