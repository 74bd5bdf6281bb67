package upstream

import (
	"context"
	"errors"
	"net/http"
	"time"
)

const (
	// maxFaults errors suggest that the request or its resource is at fault, and not an apiserver.
	maxFaults = 2
	// secondOpinion is how long an error that was slow to come waits for a better answer. If the resource is broken, the
	// next error will be as slow.
	secondOpinion = 500 * time.Millisecond
)

// stands reports whether an attempt's answer is the read's.
func (r *read) stands(done *attempt) bool {
	switch code := done.resp.StatusCode; {
	case done.resp.turnedAway:
		return false
	case code == http.StatusTooManyRequests:
		// A hedge that finds the queue full must not fail a request that has its place there.
		return !r.leadRuns()
	default:
		return code < http.StatusInternalServerError || code == http.StatusGatewayTimeout && r.req.MayWait
	}
}

func (r *read) leadRuns() bool { return len(r.running) > 0 && r.running[0].order == r.lead }

// fallbackStands reports whether the attempts that are running are no longer worth waiting for.
func (r *read) fallbackStands() bool {
	return r.fallback != nil && (!r.giveUp.IsZero() && time.Now().After(r.giveUp) || !r.running[0].upstream.latestHealth().healthy())
}

// follow takes note of an attempt that has failed, and starts another if none is left and that may help.
func (r *read) follow(ctx context.Context, failed *attempt) {
	r.keep(failed)
	switch {
	case ctx.Err() != nil, r.faults >= maxFaults && failed.resp != nil:
	case len(r.running) > 0:
		if !failed.held.Load() {
			r.hold.pass()
		}
	case errors.Is(failed.err, errCredential), !failed.costless() && !r.pay(1, 0):
		r.last = true
	case r.route.Left() == 0 && failed.leaving() && r.mayExtend():
		// Every link so far may have led to the one apiserver that is shutting down.
		r.route.extend()
		fallthrough
	case r.route.Left() > 0:
		failure := unsent{reason: Failed}
		errors.As(failed.err, &failure)
		r.pool.failedOver(failed.upstream, r.req, failure.reason)
		r.hold.close()
		r.hold, r.lead = nil, r.started+1
		go r.prepare(ctx, nil)()
	}
}

// keep makes a failed attempt the fallback, if it has the best answer so far, and otherwise discards it.
func (r *read) keep(failed *attempt) {
	fault := failed.resp != nil && !failed.resp.turnedAway
	if fault {
		r.faults++
		if slow := time.Since(failed.resp.Sent) > hedgeAfter; r.giveUp.IsZero() && !r.leadRuns() && (slow || r.faults >= maxFaults) {
			r.giveUp = time.Now().Add(secondOpinion)
		}
	}
	if fault || failed.resp != nil && r.fallback == nil {
		failed, r.fallback = r.fallback, failed
	}
	if failed != nil {
		failed.discard()
	}
}

// costless reports whether to repeat a failed attempt adds no load: no apiserver that stays has worked on it.
func (a *attempt) costless() bool {
	if a.resp != nil {
		return a.leaving()
	}
	link := a.link.Load()
	return errors.As(a.err, new(unsent)) || link.Closed() || link.retired.Load()
}

// leaving reports whether the attempt was turned away by an apiserver that is not ready, at an address where another is.
func (a *attempt) leaving() bool {
	return a.resp != nil && a.resp.turnedAway && a.resp.Link.unready.Load() && a.upstream.latestHealth().ready
}

// turnsAway reports whether an answer is of the kinds that an apiserver gives to everyone while it starts or shuts down.
// A broken resource or an aggregated API that is down gives no Retry-After, and a full queue closes no connection.
func (l *Link) turnsAway(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusServiceUnavailable:
		return resp.Header.Get("Retry-After") != ""
	case http.StatusTooManyRequests:
		return resp.Close || l.conn.InFlight() < usualStreams-1 && !l.Usable()
	default:
		return false
	}
}
