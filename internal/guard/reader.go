package guard

import (
	"context"
	"errors"
	"time"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// denialMemory is how long a credential is not tried again where it was refused.
	denialMemory = 30 * time.Second
	// maxLenders is how many callers' credentials one probe tries.
	maxLenders = 3
)

// A target is where probes go: over one link, to one upstream or, if it is zero, wherever the pool finds an answer.
type target struct {
	upstream *upstream.Upstream
	link     *upstream.Link
}

// targetOf returns the apiserver behind a link, as well as pawl can tell one from another.
func (g *Guard) targetOf(link *upstream.Link) target {
	if g.config.Pool.Shared() {
		return target{link.Upstream(), link}
	}
	return target{upstream: link.Upstream()}
}

// A right is what pawl's own credential may lack. It has a name only where a role is likely to name one object.
type right struct {
	verb string
	key  ledger.Key
}

func (g *Guard) rightTo(verb string, key ledger.Key) right {
	if !g.isSentinel(key) {
		key = ledger.Key{Resource: key.Resource}
	}
	return right{verb, key}
}

// A reader sends probes to a target with whatever credential may make them.
type reader struct {
	g      *Guard
	at     target
	screen func(ctx context.Context, link *upstream.Link, cached bool) error
}

func (r reader) get(ctx context.Context, ref ledger.Ref) (answer reply, err error) {
	err = r.try(ctx, "get", ref, func(l line) (err error) {
		answer, err = l.get(ctx, ref, quorum)
		return err
	})
	return answer, err
}

func (r reader) list(ctx context.Context, ref ledger.Ref, at depth) (answer reply, err error) {
	err = r.try(ctx, "list", ref, func(l line) (err error) {
		answer, err = l.list(ctx, ref, at)
		return err
	})
	return answer, err
}

// fetch is a quorum get into a JSON value.
func (r reader) fetch(ctx context.Context, ref ledger.Ref, accept string, into any) (found bool, err error) {
	err = r.try(ctx, "get", ref, func(l line) error {
		_, err := l.fetch(ctx, objectURL(ref, quorum.query()), accept, l.vet(false), into)
		return err
	})
	if errors.Is(err, errAbsent) {
		return false, nil
	}
	return err == nil, err
}

// try runs probes with pawl's own credential and then with borrowed ones, until one is not refused.
func (r reader) try(ctx context.Context, verb string, ref ledger.Ref, probes func(line) error) error {
	g, needed := r.g, r.g.rightTo(verb, ref.Key)
	var own bool
	g.locked(func() { own = r.mayUseOwn(needed) })
	if own {
		err := r.use(ctx, line{credential: identity.Own()}, probes)
		if !errors.Is(err, errRefused) {
			return err
		}
		g.locked(func() { g.denied[needed] = deniedUntil(err) })
	}
	for range maxLenders {
		lender := r.lender(verb, ref)
		if lender == nil {
			break
		}
		err := r.use(ctx, line{credential: lender.request.Credential, namespace: &lender.ref.Namespace}, probes)
		if !errors.Is(err, errRefused) {
			return err
		}
		g.locked(func() {
			if lender.refused == nil {
				lender.refused = map[string]time.Time{}
			}
			lender.refused[verb] = deniedUntil(err)
		})
	}
	return errRefused
}

func (r reader) use(ctx context.Context, l line, probes func(line) error) (err error) {
	l.pool, l.link, l.screen = r.g.config.Pool, r.at.link, r.screen
	if l.link == nil && r.at.upstream != nil {
		if l.link, err = r.at.upstream.Link(ctx, newRequest(l.credential)); err != nil {
			return err
		}
	}
	return probes(l)
}

func deniedUntil(cause error) time.Time {
	memory := denialMemory
	if answer, ok := errors.AsType[*statusError](cause); ok {
		// An apiserver that has just started refuses everyone until it has read the roles.
		memory = min(memory, max(time.Since(answer.link.Dialed()), 100*time.Millisecond))
	}
	return time.Now().Add(memory)
}

func (r reader) carries(credential identity.Credential) bool {
	return r.at.link == nil || r.at.link.Probes(credential)
}

// mayUseOwn needs the guard's lock.
func (r reader) mayUseOwn(needed right) bool {
	return r.carries(identity.Own()) && time.Now().After(r.g.denied[needed])
}

// mayBorrow needs the guard's lock.
func (r reader) mayBorrow(p *Pass, verb string) bool {
	return p.request.Credential.Proven() && time.Now().After(p.refused[verb]) && r.carries(p.request.Credential)
}

// lender finds an open request for the same resource and namespace. Beyond those, a caller's name in the audit log
// would stand for reads that it never had in mind.
func (r reader) lender(verb string, ref ledger.Ref) *Pass {
	r.g.mu.Lock()
	defer r.g.mu.Unlock()
	for p := range r.g.passes {
		inReach := ref.Name == "" || p.ref.Namespace == "" || p.ref.Namespace == ref.Namespace
		if p.resource() == ref.Resource && inReach && r.mayBorrow(p, verb) {
			return p
		}
	}
	return nil
}

// A reach is where a reader has a credential to try. It is valid while the guard's lock is held.
type reach struct {
	reader
	verb string
	lent map[ledger.Resource]map[string]bool
}

// namespaces returns the namespaces that are within reach for a resource; "" stands for all.
func (r *reach) namespaces(resource ledger.Resource) map[string]bool {
	if r.mayUseOwn(right{r.verb, ledger.Key{Resource: resource}}) {
		return everywhere
	}
	if r.lent == nil {
		r.lent = map[ledger.Resource]map[string]bool{}
		for p := range r.g.passes {
			if !r.mayBorrow(p, r.verb) {
				continue
			}
			if r.lent[p.resource()] == nil {
				r.lent[p.resource()] = map[string]bool{}
			}
			r.lent[p.resource()][p.ref.Namespace] = true
		}
	}
	return r.lent[resource]
}

var everywhere = map[string]bool{"": true}
