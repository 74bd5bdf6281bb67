package handler

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/session"
)

// observeTimeout bounds the reads with which pawl learns what a guarantee would have prevented.
const observeTimeout = 5 * time.Second

// Observing is the budget of those reads, which nobody has asked for.
type Observing struct{ leases, views *rate.Limiter }

// NewObserving allows one read of a Lease a second, and one look at a process's watches a minute.
func NewObserving() Observing {
	return Observing{leases: rate.NewLimiter(1, 5), views: rate.NewLimiter(rate.Every(time.Minute), 5)}
}

// observeBeside runs reads that no request waits for, if their budget allows.
func (x *exchange) observeBeside(budget *rate.Limiter, read func(context.Context)) {
	if budget.Allow() {
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(x.ctx), observeTimeout)
			defer cancel()
			read(ctx)
		}()
	}
}

// reportFault may be called from any goroutine, also after the request.
func (x *exchange) reportFault(fault session.Fault, outcome session.Outcome, happened func() string) {
	x.h.Report.WriteFault(report.Outcome{Verb: x.info.Verb, User: x.caller.User, Resource: x.resource, Session: x.session}, fault, outcome, happened)
}
