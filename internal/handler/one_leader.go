package handler

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/session"
)

const (
	// renewalWait is how long a write waits for a renewal that is on its way, and leaseTimeout for a read of the Lease.
	renewalWait, leaseTimeout = 2 * time.Second, 2 * time.Second
	// inFlightTimeout is the same read's time for a write that has left. A successor can lead a second after the term's end.
	inFlightTimeout = 500 * time.Millisecond
	// judgeEvery is how soon an open write learns of a term that has ended early, as when another has taken the Lease by force.
	judgeEvery = 250 * time.Millisecond
)

// Like any write whose outcome is unknown, it has no Retry-After.
var errTermEnded = failure(http.StatusBadGateway, metav1.StatusReasonInternalError,
	"this process's term as a leader ended, so pawl cancelled its write, which may or may not have been processed")

// asLeader refuses a write by a process whose term has ended. Otherwise it returns a context that ends if the term does,
// until stop is called.
func (x *exchange) asLeader(intent process.Write) (whileLeading context.Context, stop func(), err error) {
	verdict := x.visit.Leads(intent)
	if !verdict.Named || x.observe {
		if len(verdict.Ended) > 0 {
			x.observeDeposed(intent, verdict)
		}
		return x.ctx, func() {}, nil
	}
	if len(verdict.Ended) > 0 {
		began, lease := time.Now(), verdict.Ended[0].Name.String()
		verdict = x.confirmDeposed(intent, verdict)
		x.h.Report.Waited(x.caller.User, report.Wait{For: findings.OneLeader, Lease: lease, Enforced: true, Took: time.Since(began)})
	}
	if len(verdict.Ended) > 0 {
		x.reportDeposed(verdict, session.Prevented, "was refused")
		return nil, nil, x.locked(fmt.Sprintf("this process no longer holds the Lease %s, and another may be the leader; "+
			"it can write again once it leads again or has restarted", verdict.Ended[0].Name))
	}
	whileLeading, stop = x.cancelAtTermEnd(intent, verdict.Until)
	return whileLeading, stop, nil
}

// confirmDeposed looks for every reason why a process whose terms have ended may write after all.
func (x *exchange) confirmDeposed(intent process.Write, verdict process.Verdict) process.Verdict {
	if verdict = x.readEnded(x.ctx, leaseTimeout, intent, verdict); len(verdict.Ended) == 0 {
		return verdict
	}
	renewing, cancel := context.WithTimeout(x.ctx, renewalWait)
	defer cancel()
	_ = awaitAll(renewing, x.visit.Renewing()) // The next verdict shows whether one succeeded.
	if verdict = x.visit.Leads(intent); len(verdict.Ended) > 0 && x.h.Restarts.Look(x.ctx, x.pod) {
		return x.visit.Leads(intent)
	}
	return verdict
}

// readEnded reads the Leases of the terms that have ended, and judges again. A Lease that gives no answer extends no term.
func (x *exchange) readEnded(ctx context.Context, within time.Duration, intent process.Write, verdict process.Verdict) process.Verdict {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	var reads sync.WaitGroup
	for _, lease := range verdict.Ended {
		reads.Go(func() {
			if stored, err := x.readLease(ctx, lease.Name); err == nil {
				x.visit.Found(stored)
			} else if isDenied(err) {
				x.visit.Forbidden(lease.Name)
			}
		})
	}
	reads.Wait()
	return x.visit.Leads(intent)
}

// cancelAtTermEnd judges a write again for as long as it is open.
func (x *exchange) cancelAtTermEnd(intent process.Write, until time.Time) (_ context.Context, stop func()) {
	if until.IsZero() {
		return x.ctx, func() {}
	}
	// The answer's body is read under ctx, so it ends only with the term or the request.
	ctx, cancel := context.WithCancelCause(x.ctx)
	open, answered := context.WithCancel(x.ctx)
	timer := time.AfterFunc(min(time.Until(until), judgeEvery), func() {
		for {
			verdict := x.visit.Leads(intent)
			if verdict.StopsOpenWrites() {
				verdict = x.readEnded(open, inFlightTimeout, intent, verdict)
			}
			if verdict.StopsOpenWrites() && open.Err() == nil {
				x.reportDeposed(verdict, session.Prevented, "was cancelled")
				cancel(errTermEnded)
			}
			if verdict.Until.IsZero() || !pause(open, min(time.Until(verdict.Until), judgeEvery)) {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		answered()
	}
}

// observeDeposed counts a write that One leader would refuse. The Lease is read beside the write, once in each duration.
func (x *exchange) observeDeposed(intent process.Write, verdict process.Verdict) {
	if time.Since(verdict.Read) < verdict.Ended[0].Duration {
		x.reportDeposed(verdict, session.Observed, "went through")
		return
	}
	x.observeBeside(x.h.Observing.leases, func(ctx context.Context) {
		if verdict := x.readEnded(ctx, leaseTimeout, intent, verdict); !verdict.Read.IsZero() {
			x.reportDeposed(verdict, session.Observed, "went through")
		}
	})
}

func (x *exchange) reportDeposed(verdict process.Verdict, outcome session.Outcome, happened string) {
	lease := verdict.Ended[0].Name.String()
	x.h.Report.WriteFault(x.subject(), report.Fault{
		Kind: session.DeposedWrite, Outcome: outcome, Lease: lease, Happened: fmt.Sprintf("%s: %s no longer holds the Lease %s", happened, x.visit.Process(), lease),
	})
}
