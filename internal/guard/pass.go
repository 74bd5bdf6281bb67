package guard

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// ErrNewEpoch is the 410 for a watch whose position may lie in a history that storage has lost.
var ErrNewEpoch = apierrors.NewResourceExpired("pawl: storage has rolled back since this resource version was issued; list again")

// A Verb is what a request does.
type Verb int

// The verbs. Whatever is not a read is a Write.
const (
	Write Verb = iota
	Get
	List
	Watch
)

// A Request is what the guard must know of a request.
type Request struct {
	Verb            Verb
	Resource        schema.GroupVersionResource
	Namespace, Name string
	Session         string
	// Credential may be borrowed, for this resource and namespace, while the request is open.
	Credential identity.Credential
	// Conn is the client's connection. It is nil for pawl's own requests.
	Conn *Conn
	// Observe means that the request is recorded, and never delayed or refused.
	Observe bool
}

// A Conn remembers in which domains a client connection has had its first read. The zero value is ready to use.
type Conn struct {
	checked map[*domain]time.Time
	number  uint64 // 0 until a position needs it
}

func (c *Conn) mark(d *domain, arrived time.Time) {
	if c.checked == nil || len(c.checked) > maxResources {
		c.checked = map[*domain]time.Time{}
	}
	c.checked[d] = arrived
}

// A Pass is one request's standing with the guard. It is safe for concurrent use.
type Pass struct {
	g       *Guard
	request Request
	ref     ledger.Ref
	arrived time.Time
	cancel  context.CancelCauseFunc // of a watch

	// Guarded by the guard's lock.
	first     bool                 // it is a first read of a collection
	deferred  bool                 // its caller is unknown, so it starts no check until an apiserver has allowed it
	from      consistency.Revision // where the client asked its watch to start
	last      consistency.Revision // the latest that the client was given
	pending   []*flight            // checks that must pass before the answer goes out
	checking  []*domain            // those for which it has started one as a first read, or out of doubt
	link      *upstream.Link       // the latest that was vetted
	tainted   bool                 // some link was not known to be clean
	refused   map[string]time.Time // by verb, until when the credential is not borrowed again
	highWater consistency.Revision // the resource's, on arrival
}

func (p *Pass) resource() ledger.Resource { return p.ref.Resource }

// waits reports whether the request stops at a fence and waits for checks.
func (p *Pass) waits() bool { return !passesFences(p.resource()) && !p.request.Observe }

// Admit lets a request in, or returns the Status to answer with. The request must use the returned context, which for a
// watch ends with the cause ErrNewEpoch, and must Close the pass.
func (g *Guard) Admit(ctx context.Context, request Request) (context.Context, *Pass, error) {
	key := ledger.Key{Resource: resourceOf(request.Resource.GroupResource()), Namespace: request.Namespace, Name: request.Name}
	if key.Resource == namespaces {
		key.Namespace = "" // The apiserver's parser repeats the name there.
	}
	p := &Pass{g: g, request: request, ref: ledger.Ref{Key: key, Version: request.Resource.Version}}
	if request.Verb == Watch {
		ctx, p.cancel = context.WithCancelCause(ctx)
	}
	doubtful, err := p.enter()
	if err == nil && doubtful {
		err = p.Confirm(ctx)
	}
	if err != nil {
		p.Close()
		return ctx, nil, err
	}
	return ctx, p, nil
}

// enter registers the pass and starts the checks that it needs. It reports whether they must end before it goes on.
func (p *Pass) enter() (doubtful bool, err error) {
	g := p.g
	g.mu.Lock()
	defer g.mu.Unlock()
	p.arrived = time.Now()
	s := g.scope(p.resource())
	p.deferred = p.request.Verb != Write && !p.request.Credential.Proven()
	if err := p.stopped(); err != nil && !p.deferred {
		return false, err
	}
	g.passes[p] = struct{}{}
	if r := g.records.resources[p.resource()]; r != nil {
		p.highWater = r.Revision
	}
	for _, d := range s.all() {
		d.used, doubtful = p.arrived, doubtful || d.doubtful()
	}
	p.startChecks()
	return doubtful && len(p.pending) > 0, nil
}

// stopped returns the answer of the fence that the request stops at, if any. The caller holds the guard's lock.
func (p *Pass) stopped() error {
	// It has no Retry-After: a fence lasts until a person acts, and the client should say so at once.
	switch id := p.g.scope(p.resource()).fence(); {
	case id == 0 || !p.waits():
		return nil
	case !p.request.Credential.Proven():
		return apierrors.NewServiceUnavailable("pawl: this API is not available")
	default:
		return apierrors.NewServiceUnavailable(fmt.Sprintf(
			"pawl: storage has lost committed state (incident %d); run \"pawl incidents show %[1]d\"", id))
	}
}

// startChecks needs the guard's lock.
func (p *Pass) startChecks() {
	if !p.waits() || p.deferred {
		return
	}
	conn := p.request.Conn
	for _, d := range p.g.scope(p.resource()).all() {
		first := p.first || p.request.Verb != Write && conn != nil && !conn.checked[d].After(d.since)
		if (first || d.doubtful()) && !slices.Contains(p.checking, d) {
			p.checking = append(p.checking, d)
			p.await(p.g.request(d, brief{thorough: d.doubtful()}))
		}
	}
}

// FirstRead says that the request is a first read of a collection. A check then runs beside it.
func (p *Pass) FirstRead() {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	p.first = true
	p.startChecks()
}

// WatchFrom is Confirm for a watch that starts after a revision, or with the current state if that is 0. It returns
// ErrNewEpoch if the client may have that revision from a history that storage has lost.
func (p *Pass) WatchFrom(ctx context.Context, from consistency.Revision) error {
	if from == 0 {
		return nil // Its opening list is confirmed.
	}
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if p.from = from; p.mayBeLost(from) {
		return ErrNewEpoch
	}
	return nil
}

// await makes Confirm wait for a check. The caller holds the guard's lock.
func (p *Pass) await(check *flight) {
	if !slices.Contains(p.pending, check) {
		p.pending = append(p.pending, check)
	}
}

// Confirm must pass before the answer to a read goes out. It waits for the checks that the request has started, and
// returns the Status to answer with instead if one got no answer or found evidence. It may be called again later.
func (p *Pass) Confirm(ctx context.Context) error {
	g := p.g
	g.mu.Lock()
	defer g.mu.Unlock()
	if p.deferred {
		p.deferred = false
		p.startChecks()
	}
	failure := p.drain(ctx)
	s := g.scope(p.resource())
	switch fence := p.stopped(); {
	case fence != nil || p.request.Observe:
		return fence
	case failure != nil:
		return errUnanswered
	case s.renewedAfter(p.arrived):
		return wire.Retryable("storage rolled back while the request was open; try again")
	}
	if conn := p.request.Conn; conn != nil {
		for _, d := range p.checking {
			conn.mark(d, p.arrived)
		}
	}
	return nil
}

// drain waits for the pending checks. The caller holds the guard's lock, which it releases meanwhile.
func (p *Pass) drain(ctx context.Context) error {
	for len(p.pending) > 0 {
		check := p.pending[0]
		p.g.mu.Unlock()
		err := check.wait(ctx)
		p.g.mu.Lock()
		if err != nil {
			return err
		}
		p.pending = slices.DeleteFunc(p.pending, func(other *flight) bool { return other == check })
	}
	return nil
}

// Deliver must pass before an event of a watch goes out, and records its revision, which may be 0. Behind a fence it
// waits for the end of ctx, which is Admit's: the acknowledgement ends every watch.
func (p *Pass) Deliver(ctx context.Context, revision consistency.Revision) error {
	p.g.mu.Lock()
	failure := p.drain(ctx)
	fenced := p.waits() && p.g.scope(p.resource()).fence() != 0
	if !fenced && failure == nil {
		p.show(revision, Committed)
	}
	p.g.mu.Unlock()
	if fenced {
		<-ctx.Done()
	} else if failure != nil && ctx.Err() == nil {
		return errUnanswered
	}
	return context.Cause(ctx)
}

// WentBack is told of a quorum list that is below its session's floor, and reports whether to refuse it. A floor counts
// for nothing if it came from revisions that the guard would not record.
func (p *Pass) WentBack(ctx context.Context, revision consistency.Revision) (refuse bool) {
	p.SawRevision(revision, Current)
	if p.Confirm(ctx) != nil {
		return true
	}
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	r := p.g.records.resources[p.resource()]
	return r != nil && revision < r.Revision && !p.tainted
}

// Tainted reports whether the request may have been answered from a lost history, so that nothing of it may be kept.
func (p *Pass) Tainted() bool {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	return p.tainted
}

// Close ends the request, and the loan of its credential.
func (p *Pass) Close() {
	p.g.mu.Lock()
	p.leave()
	delete(p.g.passes, p)
	p.g.mu.Unlock()
	if p.cancel != nil {
		p.cancel(nil)
	}
}

// errUnanswered does not give the cause, which may name another tenant's object. The log has it.
var errUnanswered = wire.Retryable("the check for a storage rollback got no answer; try again")
