package handler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/session"
)

const (
	// viewWait is how long an acquisition waits for its process's watches.
	viewWait = 2 * time.Second
	// viewPause separates two looks at a view that has a watch down.
	viewPause = 50 * time.Millisecond
	// concurrentCatchUps is how many of one process's watches are compared with storage at once.
	concurrentCatchUps = 64
)

// awaitView holds an acquisition until the caller's watches have been sent everything committed before it arrived.
func (x *exchange) awaitView(write process.Lease) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(x.ctx, viewWait)
	defer cancel()
	var wasLate atomic.Bool
	late := func(w *delivery.Watch, revision consistency.Revision) {
		wasLate.Store(true)
		x.h.Feeds.Late(w.Resource, revision)
	}
	behind := x.catchUp(ctx, late)
	for behind != nil && pause(ctx, viewPause) {
		behind = x.catchUp(ctx, late)
	}
	x.h.Report.Waited(x.caller.User, report.Wait{For: findings.FreshLeader, Lease: write.Name.String(), Enforced: true, AtRisk: true, Took: time.Since(began)})
	switch {
	case x.ctx.Err() != nil:
		return context.Cause(x.ctx)
	case behind == nil && wasLate.Load():
		x.reportStale(write, session.Prevented, "waited for watches that were behind")
	case behind == nil:
	case x.visit.TurnsAway(write, x.arrived):
		x.reportStale(write, session.Prevented, "was turned away; "+behind.Error())
		return failure(http.StatusConflict, metav1.StatusReasonConflict,
			fmt.Sprintf("this process may not take the Lease %s yet, and should try again: %v", write.Name, behind))
	default:
		x.reportStale(write, session.Missed, "was let through after a whole duration of the Lease, though "+behind.Error())
	}
	return nil
}

// catchUp compares each of the caller's watches with storage, and waits for it. An error names one that is not current.
func (x *exchange) catchUp(ctx context.Context, late delivery.OnLate) error {
	open, down := x.visit.View()
	if len(down) > 0 {
		return fmt.Errorf("its watch of %.320s has ended and not been replaced", strings.Join(down, ", "))
	}
	var watches errgroup.Group
	watches.SetLimit(concurrentCatchUps)
	for _, w := range open {
		if rules.IsEvents(ledger.ResourceOf(w.Resource)) {
			continue // They are many, have no watch cache, and decide nothing.
		}
		watches.Go(func() error {
			if err := w.CatchUp(ctx, delivery.Part{}, late); err != nil && !errors.Is(err, delivery.ErrCannotList) {
				return fmt.Errorf("its watch of %.320s is not known to be current", w.Resource)
			}
			return nil
		})
	}
	return watches.Wait()
}

// observeView counts an acquisition that Fresh leader would have held up.
func (x *exchange) observeView(taken process.Lease) {
	wait := report.Wait{For: findings.FreshLeader, Lease: taken.Name.String(), AtRisk: true}
	if open, _ := x.visit.View(); len(open) == 0 || !x.h.Observing.views.Allow() {
		x.h.Report.Waited(x.caller.User, wait)
		return
	}
	x.beside(observeTimeout/2, func(ctx context.Context) {
		began := time.Now()
		var lagging atomic.Pointer[delivery.Watch]
		_ = x.catchUp(ctx, func(w *delivery.Watch, _ consistency.Revision) { lagging.Store(w) }) // Only a late event is evidence.
		wait.Took = min(time.Since(began), viewWait)
		x.h.Report.Waited(x.caller.User, wait)
		if w := lagging.Load(); w != nil {
			x.reportStale(taken, session.Observed, fmt.Sprintf("went through, though its watch of %.320s was behind", w.Resource))
		}
	})
}

func (x *exchange) reportStale(lease process.Lease, outcome session.Outcome, happened string) {
	x.h.Report.WriteFault(x.subject(), report.Fault{
		Kind: session.StaleAcquisition, Outcome: outcome, Lease: lease.Name.String(),
		Happened: fmt.Sprintf("that gives %s the Lease %s %s", x.visit.Process(), lease.Name, happened),
	})
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
