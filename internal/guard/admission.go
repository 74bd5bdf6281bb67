package guard

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

var (
	// errUnanswered does not give the cause, which may name another tenant's object. The log has it.
	errUnanswered = wire.Retryable("the check for a storage rollback got no answer; try again")
	errRenewed    = wire.Retryable("storage rolled back while the request was open; try again")
)

// A Request is what the guard must know of a request.
type Request struct {
	Verb            rules.Verb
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

// An Admission is one request that the guard has let in. It is safe for concurrent use.
type Admission struct {
	g          *Guard
	request    rules.Request
	ref        ledger.Ref
	credential identity.Credential
	conn       *Conn
	cancel     context.CancelCauseFunc // of a watch
	// The time, the Generation and the resource's high water, on arrival.
	arrived    time.Time
	generation uint64
	highWater  consistency.Revision

	first      atomic.Bool                   // it is a first read of a collection
	deferred   atomic.Bool                   // its caller is unknown, so it starts no check until an apiserver has allowed it
	tainted    atomic.Bool                   // some link was not known to be clean
	from, last atomic.Uint64                 // where the client asked its watch to start; the latest revision that it was given
	link       atomic.Pointer[upstream.Link] // the latest that was vetted
	denied     [rules.Watch]atomic.Int64     // by verb, the Unix millisecond until which its credential is not borrowed again

	mu       sync.Mutex
	pending  []check  // checks that must pass before the answer goes out
	checking []string // the domains for which Hold has had it start one
}

// Admit lets a request in, or returns the Status to answer with. The request must use the returned context, which for a
// watch ends with the cause ErrNewEpoch, and must Close the admission.
func (g *Guard) Admit(ctx context.Context, request Request) (context.Context, *Admission, error) {
	key := ledger.Key{Resource: ledger.ResourceOf(request.Resource.GroupResource()), Namespace: request.Namespace, Name: request.Name}
	if key.Resource == rules.KubeSystem.Resource {
		key.Namespace = "" // The apiserver's parser repeats the name there.
	}
	a := &Admission{
		g: g, request: rules.Request{Verb: request.Verb, Resource: key.Resource, Session: request.Session, Observe: request.Observe},
		ref: ledger.Ref{Key: key, Version: request.Resource.Version}, credential: request.Credential, conn: request.Conn,
		generation: g.gates.Load().Generation, highWater: g.inventory.HighWater(key.Resource).Revision, arrived: time.Now(),
	}
	a.deferred.Store(request.Verb != rules.Write && !request.Credential.Proven())
	if err := a.stopped(a.route()); err != nil && !a.deferred.Load() {
		return ctx, nil, err
	}
	if request.Verb == rules.Watch {
		ctx, a.cancel = context.WithCancelCause(ctx)
	}
	g.open.Store(a, nil)
	a.endIfRenewed()
	if a.startChecks() == rules.BeforeSending {
		if err := a.Confirm(ctx); err != nil {
			a.Close()
			return ctx, nil, err
		}
	}
	return ctx, a, nil
}

func (a *Admission) route() rules.Route { return a.g.gates.Load().Of(a.ref.Resource) }

// stopped returns the answer of the fence that the request stops at, if any.
func (a *Admission) stopped(route rules.Route) error {
	// It has no Retry-After: a fence lasts until a person acts, and the client should say so at once.
	switch id := route.Fence(); {
	case id == 0 || !a.request.Waits():
		return nil
	case !a.credential.Proven():
		return apierrors.NewServiceUnavailable("pawl: this API is not available")
	default:
		return apierrors.NewServiceUnavailable(fmt.Sprintf(
			"pawl: storage has lost committed state (incident %d); run \"pawl incidents show %[1]d\"", id))
	}
}

// startChecks starts those that the request is held for, and returns the strictest hold.
func (a *Admission) startChecks() (strictest rules.Hold) {
	route := a.route()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, gate := range route.Gates() {
		gate.Traffic.Use()
		hold, task := a.request.Hold(gate, a.first.Load() || a.request.Verb != rules.Write && !a.conn.hasRead(gate))
		if hold != rules.NotHeld && !a.deferred.Load() && !slices.Contains(a.checking, gate.Name) {
			a.checking, a.pending, strictest = append(a.checking, gate.Name), append(a.pending, a.start(task, rules.Why{})), max(strictest, hold)
		}
	}
	return strictest
}

// FirstRead says that the request is a first read of a collection. A check then runs beside it.
func (a *Admission) FirstRead() {
	a.first.Store(true)
	a.startChecks()
}

// Confirm must pass before the answer to a read goes out. It waits for the checks that the request has started, and
// returns the Status to answer with instead if one got no answer or found evidence. It may be called again later.
func (a *Admission) Confirm(ctx context.Context) error {
	if a.deferred.Swap(false) {
		a.startChecks()
	}
	checked, failure := a.awaitChecks(ctx)
	route := a.route()
	switch fence := a.stopped(route); {
	case fence != nil || a.request.Observe:
		return fence
	case failure != nil:
		return failure
	case route.Since() > a.generation:
		return errRenewed
	}
	for _, domain := range checked {
		a.conn.markRead(domain, a.generation)
	}
	return nil
}

// awaitChecks returns the domains whose checks it was the first to see pass.
func (a *Admission) awaitChecks(ctx context.Context) (checked []string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.pending) > 0 {
		next := a.pending[0]
		a.mu.Unlock()
		err := a.await(ctx, next)
		a.mu.Lock()
		if err != nil {
			return nil, err
		}
		a.pending, checked = slices.DeleteFunc(a.pending, func(c check) bool { return c.turn == next.turn }), a.checking
	}
	return checked, nil
}

// Deliver must pass before an event of a watch goes out, and records its revision, which may be 0. Behind a fence it
// waits for the end of ctx, which is Admit's: the acknowledgement ends every watch.
func (a *Admission) Deliver(ctx context.Context, revision consistency.Revision) error {
	_, failure := a.awaitChecks(ctx)
	switch {
	case a.route().Fence() != 0 && a.request.Waits():
		<-ctx.Done()
	case failure == nil:
		a.SawRevision(revision, rules.Committed)
	case ctx.Err() == nil:
		return failure
	}
	return context.Cause(ctx)
}

// Tainted reports whether the request may have been answered from a lost history, so that nothing of it may be kept.
func (a *Admission) Tainted() bool { return a.tainted.Load() }

// Close ends the request, and the loan of its credential.
func (a *Admission) Close() {
	a.leave()
	a.g.open.Delete(a)
	if a.cancel != nil {
		a.cancel(nil)
	}
}
