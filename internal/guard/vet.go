package guard

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// peerPatience is how long an acknowledgement waits to learn which apiservers are poisoned.
const peerPatience = 3 * time.Second

var (
	errPoisoned = apierrors.NewServiceUnavailable(
		"pawl: the apiserver's watch cache holds a history that storage has lost; restart it, and see \"pawl incidents list\"")
	errDiverged = apierrors.NewServiceUnavailable(
		"pawl: the apiserver's storage holds another history than the others'; see \"pawl incidents list\"")

	refusals = map[rules.Fit]error{
		rules.NotYetTested: errUnanswered, rules.AllPoisoned: errPoisoned, rules.OtherHistory: errDiverged,
		// It reaches a client if a balancer keeps leading to a poisoned apiserver.
		rules.CleanElsewhere: wire.Retryable("no connection led to an apiserver that is free of a lost history; try again"),
	}
)

type fitKey struct {
	link       *upstream.Link
	domain     string
	readsCache bool
}

// Vet is the request's upstream.Request.Vet.
func (a *Admission) Vet(ctx context.Context, over *upstream.Link) error {
	a.link.Store(over)
	route := a.route()
	for _, gate := range route.Gates() {
		key := fitKey{over, gate.Name, a.request.ReadsCache()}
		if fits, _ := a.g.fits.Load(key); fits == gate || gate.Name == ledger.EventsDomain || !a.credential.Proven() && !gate.HasLost() {
			continue
		}
		switch fit, err := a.fit(ctx, gate, wrap(over)); {
		case err != nil && !over.Usable():
			return upstream.ErrTryAnotherLink // The apiserver sent GOAWAY, which says nothing of its storage.
		case err != nil:
			return err
		case fit == rules.Fits:
			a.g.fits.Store(key, gate)
		case fit == rules.Tainted:
			a.tainted.Store(true)
		case refusals[fit] != nil:
			return refusals[fit]
		}
	}
	// A write has no later chance to stop. A watch stays open behind a fence.
	if a.request.Verb == rules.Watch || a.deferred.Load() {
		return nil
	}
	return a.stopped(a.route())
}

// fit has the rules judge a link, after what it needs if the request waits for that.
func (a *Admission) fit(ctx context.Context, gate *rules.Gate, over rules.Link) (fit rules.Fit, err error) {
	waits := a.request.WaitsForLink(gate)
	for asked := time.Now(); err == nil; {
		var task rules.Task
		var needed bool
		a.g.do(func(m *rules.Machine) {
			if a.first.Load() {
				m.Lend(gate.Name, over, a.arrived)
			}
			if task, needed = m.Needs(gate.Name, over, asked); !needed || !waits {
				fit = m.Fit(gate.Name, over, a.request)
			}
		})
		if needed && !waits {
			a.g.askUnlessBusy(task, rules.Why{Link: over})
		}
		if !needed || !waits {
			break
		}
		err = a.await(ctx, a.start(task, rules.Why{Link: over}))
	}
	return fit, err
}

func (g *Guard) forgetFits() {
	for key := range g.fits.Range {
		if known, _ := key.(fitKey); known.link.Closed() || g.gates.Load().Named(known.domain) == nil {
			g.fits.Delete(key)
		}
	}
}

// Screen returns a Vet that keeps a look at a resource's watch caches from those that hold a lost history.
func (g *Guard) Screen(resource schema.GroupResource) func(context.Context, *upstream.Link) error {
	return func(ctx context.Context, over *upstream.Link) error {
		if vet := g.screen(rules.Read{Verb: rules.List, Screen: g.DomainOf(resource)}); vet != nil {
			return vet(ctx, over)
		}
		return nil
	}
}

// screen returns a Vet that keeps a read of pawl's own from apiservers that do not serve it in a domain, or nil.
func (g *Guard) screen(read rules.Read) func(context.Context, *upstream.Link) error {
	domains := g.gates.Load().Screens(read.Screen)
	if len(domains) == 0 {
		return nil
	}
	return func(ctx context.Context, over *upstream.Link) error {
		l := wrap(over)
		for _, domain := range domains {
			test := rules.Task{Kind: rules.PoisonTest, Domain: domain, At: g.rules.TargetOf(l), As: rules.As{Callers: read.As.Callers}}
			switch condition, err := g.test(ctx, test, l); {
			case err != nil:
				return err
			case condition == rules.Diverged:
				return errDiverged
			case !condition.Serves(read.Verb):
				return errPoisoned
			}
		}
		return nil
	}
}

// test returns an apiserver's condition, which it first renews if need be. The link may be nil.
func (g *Guard) test(ctx context.Context, task rules.Task, over rules.Link) (condition rules.Condition, err error) {
	for asked, needed := time.Now(), true; err == nil; {
		g.do(func(m *rules.Machine) {
			needed, condition = m.NeedsTest(task.Domain, task.At, over, asked), m.Condition(task.Domain, task.At)
		})
		if !needed {
			break
		}
		err = g.ask(task, rules.Why{Link: over}).Wait(ctx)
	}
	return condition, err
}

// testPeers tests every apiserver that pawl can reach, for a while. What gives no answer is tested before it serves.
func (g *Guard) testPeers(ctx context.Context, domain string) {
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	var peers []rules.Target
	g.do(func(m *rules.Machine) { peers = m.Peers(domain) })
	var tests sync.WaitGroup
	for _, at := range peers {
		tests.Go(func() {
			if over, _ := g.world.linkTo(ctx, at, g.client(identity.Own())); over != nil {
				_, _ = g.test(ctx, rules.Task{Kind: rules.PoisonTest, Domain: domain, At: g.rules.TargetOf(wrap(over))}, nil)
			}
		})
	}
	tests.Wait()
}
