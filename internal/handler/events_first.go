package handler

import (
	"context"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/report"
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
// It returns the expectations that are still the caller's to close.
func (x *exchange) awaitEvents(all expectations, change *delivery.Change) expectations {
	if change == nil {
		return all
	}
	began := time.Now()
	early := slices.IndexFunc(all, func(e *delivery.Expectation) bool { return e.Lacks(*change) })
	wait := report.Wait{For: findings.EventsFirst, Enforced: x.eventsFirst, AtRisk: early >= 0, Took: applyTime(began.Sub(x.arrived))}
	switch {
	case x.eventsFirst:
		x.holdAnswer(all, *change, wait)
	case early >= 0:
		x.observeEarly(all[early], *change, wait)
		return slices.Delete(all, early, early+1)
	default:
		x.h.Report.Waited(x.caller.User, wait)
	}
	return all
}

// holdAnswer waits for the events, and then for wait.Took, in which the client applies them.
func (x *exchange) holdAnswer(all expectations, change delivery.Change, wait report.Wait) {
	ctx, cancel := context.WithTimeout(x.ctx, eventWait)
	defer cancel()
	var sent time.Time
	began, late, missed := time.Now(), false, false
	for _, e := range all {
		at, err := e.Await(ctx, change, func(w *delivery.Watch, revision consistency.Revision) {
			late = true
			x.h.Feeds.Late(w.Resource, revision)
		})
		if missed = missed || err != nil; at.After(sent) {
			sent = at
		}
	}
	sleepExactly(time.Until(sent.Add(wait.Took)))
	wait.Took = time.Since(began)
	x.h.Report.Waited(x.caller.User, wait)
	fault := report.Fault{Kind: session.EarlyAnswer, Outcome: session.Prevented, Happened: "waited for its event", Routine: !late, Late: wait.Took}
	switch {
	case x.ctx.Err() != nil: // Nobody gets the answer.
	case missed:
		fault.Outcome, fault.Happened = session.Missed, "was answered though its event had not come, since the writer's watch lags or has ended"
		x.h.Report.WriteFault(x.subject(), fault)
	case wait.AtRisk:
		x.h.Report.WriteFault(x.subject(), fault)
	}
}

// observeEarly counts an answer that is ahead of its event, learns beside it by how much, and closes the expectation.
func (x *exchange) observeEarly(e *delivery.Expectation, change delivery.Change, wait report.Wait) {
	fault := report.Fault{
		Kind: session.EarlyAnswer, Outcome: session.Observed, Routine: true, Happened: "was answered before the writer's watch had been sent its event",
	}
	x.h.Report.WriteFault(x.subject(), fault)
	change.Labels = nil // It holds the answer's bytes.
	x.beside(eventWait, func(ctx context.Context) {
		defer e.Close()
		began := time.Now()
		e.AwaitLacking(ctx, change, func(*delivery.Watch, consistency.Revision) { fault.Routine = false })
		fault.Late = time.Since(began)
		wait.Took += fault.Late
		if x.h.Report.Waited(x.caller.User, wait); !fault.Routine {
			x.h.Report.FoundFault(x.subject(), fault)
		}
	})
}
