package handler

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/watchsource"
)

// observeTimeout bounds the reads with which pawl learns what a guarantee would have prevented. On an apiserver that
// lags, a quorum list alone takes 3 s.
const observeTimeout = 10 * time.Second

// watchFollows is about how soon after its list an informer watches.
const watchFollows = 50 * time.Millisecond

// Observing is the budget of those reads, which nobody has asked for.
type Observing struct{ leases, views, reads, lists *rate.Limiter }

// NewObserving allows each second one read of a Lease and one small look at a read that may be stale, and each minute
// one look at a process's watches and one whole list. An operator's start fits in what is saved up.
func NewObserving() Observing {
	return Observing{
		leases: rate.NewLimiter(1, 5), views: rate.NewLimiter(rate.Every(time.Minute), 5),
		reads: rate.NewLimiter(1, 100), lists: rate.NewLimiter(rate.Every(time.Minute), 20),
	}
}

// observeBeside runs reads that no request waits for, if their budget allows.
func (x *exchange) observeBeside(budget *rate.Limiter, read func(context.Context)) {
	if budget.Allow() {
		x.beside(observeTimeout, read)
	}
}

func (x *exchange) beside(timeout time.Duration, work func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.ctx), timeout)
	go func() {
		defer cancel()
		work(ctx)
	}()
}

// subject is whom and what a finding is about. It may be called from any goroutine, also after the request.
func (x *exchange) subject() report.Outcome {
	return report.Outcome{Verb: x.info.Verb, User: x.caller.User, Resource: x.resource, Session: x.session}
}

// observeRead finds out whether a read that would have been upgraded was stale.
func (x *exchange) observeRead(over *upstream.Link, served delivery.Listing) {
	if !x.outcome.WouldUpgrade {
		return
	}
	read := watchsource.Read{Link: over, Served: served, Floor: x.seen.Floor, OneObject: x.kind == kindGet, MayList: x.h.Observing.lists.Allow}
	x.observeBeside(x.h.Observing.reads, func(ctx context.Context) {
		loan, credential := x.borrow(ctx)
		source := x.source(loan)
		source.Client.Credential, source.Client.Vet = credential, x.h.Guard.Screen(x.resource)
		if !over.CanAsk(credential) {
			var err error
			if read.Link, err = over.Upstream().Link(ctx, &upstream.Request{Credential: credential}); err != nil {
				return
			}
		}
		lacked, quorumTook := source.Lacked(ctx, read)
		if quorumTook > 0 {
			x.h.Report.QuorumWouldTake(x.subject(), quorumTook)
		}
		if lacked.Revision > 0 {
			x.h.Report.StaleRead(x.subject(), over.Upstream(), served.Revision, lacked)
		}
	})
}

// borrow returns a credential for after the request, and a context that ends with the loan: the caller's for as long as
// a watch of its own is open, as an informer's is in a moment, and otherwise pawl's.
func (x *exchange) borrow(ctx context.Context) (loan context.Context, _ identity.Credential) {
	for tries := 0; !x.caller.IsOwn() && tries < 3 && pause(ctx, time.Duration(tries)*watchFollows); tries++ {
		for open := range x.h.streams.Range {
			if other := open.(*exchange); other.caller.Key() == x.caller.Key() {
				return other.r.Context(), other.caller.Credential
			}
		}
	}
	return ctx, identity.Own()
}

// reportSpared follows an enforced list that a lagging apiserver might have answered.
func (x *exchange) reportSpared() {
	if lagging := x.h.Upstreams.Lagging(x.resource); lagging != nil && x.w.code == http.StatusOK {
		x.h.Report.SparedStaleRead(x.subject(), lagging)
	}
}

// followWatch has an observed watch probed for lag. It returns nil for any other.
func (x *exchange) followWatch(resp *upstream.Response) *feed.Follower {
	o := &x.options
	if !x.observe || o.invalid || x.resumesLost {
		return nil
	}
	spec, from := x.feedSpec(), o.asked
	if spec.Vet = x.h.Guard.Screen(x.resource); o.opensWithState() {
		from = 0
	}
	return x.h.Feeds.Follow(x.ctx, spec, resp, from)
}
