package upstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// maxResends bounds how often one attempt starts again because a connection
// was going away, which says nothing against the apiserver.
const maxResends = 10

// A Route is one request's way through the upstreams. Each attempt goes to the
// best place that it has not tried.
type Route struct {
	pool *Pool
	req  *Request

	mu        sync.Mutex
	upstreams []*Upstream // still to try; behind a single address, that one several times
	tried     []*Link
	last      *Link // counts as tried until the last attempt

	vetting atomic.Pointer[Link] // of the latest attempt, until its Vet has returned
}

// Route starts a route. The place that last leads to, if not nil, is tried after all others.
func (p *Pool) Route(req *Request, last *Link) *Route {
	resource := req.Resource
	if req.Observed {
		resource = schema.GroupResource{}
	}
	r := &Route{pool: p, req: req, upstreams: p.ranked(resource)}
	switch {
	case p.shared:
		r.upstreams = slices.Repeat(r.upstreams, sharedAttempts)
		if last != nil {
			r.tried, r.last = append(r.tried, last), last
		}
	case last != nil:
		r.upstreams = append(slices.DeleteFunc(r.upstreams, func(u *Upstream) bool { return u == last.upstream }), last.upstream)
	}
	return r
}

// Left returns the number of attempts that remain.
func (r *Route) Left() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.upstreams)
}

// Next makes the next attempt; Left must be above 0. It applies the request's Vet.
func (r *Route) Next(ctx context.Context) (*Response, error) { return r.attempt(ctx, r.take(), nil) }

// extend adds an attempt behind a single address.
func (r *Route) extend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.upstreams = append(r.upstreams, r.pool.upstreams[0])
}

func (r *Route) take() *Upstream {
	r.mu.Lock()
	defer r.mu.Unlock()
	u := r.upstreams[0]
	r.upstreams = r.upstreams[1:]
	if len(r.upstreams) == 0 && r.last != nil && len(r.tried) >= sharedAttempts {
		// The last attempt may go back to the link that was put last.
		r.tried = r.tried[1:]
	}
	return u
}

// An unsent error is one after which the apiserver has certainly not processed the request.
type unsent struct {
	error
	reason Reason
}

func (e unsent) Unwrap() error { return e.error }

// attempt sends the request to one upstream. It tells using, if set, of the link.
func (r *Route) attempt(ctx context.Context, u *Upstream, using func(*Link)) (*Response, error) {
	for resends := 0; ; resends++ {
		link, err := r.reserve(ctx, u)
		if err != nil {
			return nil, unsent{err, Failed}
		}
		if using != nil {
			using(link)
		}
		resp, err := r.send(ctx, link)
		switch {
		case err == nil && resp.turnedAway && r.pool.shared:
			link.askReadyz(ctx, r.req)
			return resp, nil
		case err == nil, errors.As(err, new(unsent)):
			return resp, err
		case errors.Is(err, errCredential):
			return nil, unsent{err, Failed}
		case !unprocessed(err) || r.req.Stream != nil && !errors.Is(err, ErrTryAnotherLink):
			if link.Closed() && !r.pool.shared {
				// It may come back before the next health check, and not be ready.
				u.markGone(err)
			}
			return nil, err
		case resends == maxResends:
			return nil, unsent{err, Failed}
		}
	}
}

func (r *Route) reserve(ctx context.Context, u *Upstream) (*Link, error) {
	r.mu.Lock()
	skip := slices.Clone(r.tried)
	r.mu.Unlock()
	link, err := u.reserve(ctx, r.req, skip)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if link.unready.Load() && len(r.upstreams) > sharedAttempts/2 && u.latestHealth().ready {
		link.conn.Release()
		return nil, errors.New("the apiserver is not ready")
	}
	if r.pool.shared {
		r.tried = append(r.tried, link)
	}
	return link, nil
}

// vetProceeds reports whether an attempt waits for its Vet on a link that is being answered. That is no reason to hedge:
// another link would need as much, and each new one makes all the others slower.
func (r *Route) vetProceeds() bool {
	link := r.vetting.Load()
	return link != nil && time.Since(time.Unix(0, link.answered.Load())) < hedgeAfter
}

// send vets a link on which a stream is reserved, and sends the request.
func (r *Route) send(ctx context.Context, link *Link) (*Response, error) {
	if r.req.Vet == nil {
		return link.send(ctx, r.req)
	}
	// The vet's own requests may need the stream, but no other request may count on it.
	link.Keep()
	link.vetting.Add(1)
	link.conn.Release()
	r.vetting.Store(link)
	err := r.req.Vet(ctx, link)
	r.vetting.CompareAndSwap(link, nil)
	if err == nil && link.conn.Reserve() != nil {
		err = ErrTryAnotherLink
	}
	switch link.vetting.Add(-1); {
	case err == nil:
		return link.send(ctx, r.req)
	case unprocessed(err):
		return nil, ErrTryAnotherLink
	default:
		return nil, unsent{err, Refused}
	}
}
