package handler

import (
	"context"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/session"
)

// eventWait is how long the answer to a write waits for its event.
const eventWait = 2 * time.Second

// applyTime is how long a client gets to take an event from its connection into its informer. It follows the time that the
// write took: a machine that is slow at one is slow at the other, and the wait stays in proportion to the write.
func applyTime(write time.Duration) time.Duration {
	return min(max(write/2, 500*time.Microsecond), 5*time.Millisecond)
}

// expectations are the writer's own watches of what it writes.
type expectations []*delivery.Expectation

func (all expectations) close() {
	for _, e := range all {
		e.Close()
	}
}

// expectEvents comes before a write is sent. The result must be closed.
func (x *exchange) expectEvents(intent process.Write) (all expectations) {
	x.eventsFirst = x.h.EventsFirst.Has(x.caller.User) && !x.observe
	if x.resource == leases || intent.Effect == process.RequestsToken || rules.IsEvents(ledger.ResourceOf(x.resource)) {
		return nil
	}
	for _, w := range x.visit.Watches(x.changed()) {
		all = append(all, w.Expect(delivery.Part{Namespace: intent.Object.Namespace, Name: intent.Object.Name}))
	}
	return all
}

// awaitEvents holds the answer to a committed write until the writer's watches have been sent the change, which may be nil.
func (x *exchange) awaitEvents(all expectations, change *delivery.Change) {
	if change == nil {
		return
	}
	began := time.Now()
	early := slices.ContainsFunc(all, func(e *delivery.Expectation) bool { return e.Lacks(*change) })
	if !x.eventsFirst {
		if early {
			x.reportEarly(session.Observed, "was answered before the writer's watch had been sent its event")
		}
		return
	}
	ctx, cancel := context.WithTimeout(x.ctx, eventWait)
	defer cancel()
	var sent time.Time
	missed := false
	for _, e := range all {
		at, err := e.Await(ctx, *change, func(w *delivery.Watch, revision consistency.Revision) { x.h.Feeds.Late(w.Resource, revision) })
		if missed = missed || err != nil; at.After(sent) {
			sent = at
		}
	}
	sleepExactly(time.Until(sent.Add(applyTime(began.Sub(x.arrived)))))
	x.h.Report.Telemetry.RecordWait("events-first", time.Since(began))
	switch {
	case x.ctx.Err() != nil: // Nobody gets the answer.
	case missed:
		x.reportEarly(session.Missed, "was answered though its event had not come, since the writer's watch lags or has ended")
	case early:
		x.reportEarly(session.Prevented, "waited for its event")
	}
}

func (x *exchange) reportEarly(outcome session.Outcome, happened string) {
	x.reportFault(session.EarlyAnswer, outcome, func() string { return happened })
}
