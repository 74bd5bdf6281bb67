package guard

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// peerPatience is how long an acknowledgement waits to learn which apiservers are poisoned.
const peerPatience = 3 * time.Second

// readsCache reports whether a watch cache may answer the request. Every get that pawl forwards reaches storage.
func (p *Pass) readsCache() bool {
	return (p.request.Verb == List || p.request.Verb == Watch) && !isEvents(p.resource())
}

// Vet is the request's upstream.Request.Vet. A new connection may lead to an apiserver that was restarted on restored
// storage, so it is checked before it serves; one that holds a lost history is refused.
func (p *Pass) Vet(ctx context.Context, link *upstream.Link) error {
	g, at := p.g, p.g.targetOf(link)
	g.mu.Lock()
	defer g.mu.Unlock()
	p.link = link
	for _, d := range g.scope(p.resource()).all() {
		if d == g.events || !p.request.Credential.Proven() && len(d.history) == 0 {
			continue
		}
		s := g.standing(d, at)
		if err := p.prepare(ctx, s, link); err != nil {
			return err
		}
		if err := p.accept(s, link); err != nil {
			return err
		}
	}
	// A write has no later chance to stop. A watch stays open behind a fence.
	if p.request.Verb == Watch || p.deferred {
		return nil
	}
	return p.stopped()
}

// prepare waits, if the request should, until a link is tested and checked. The caller holds the guard's lock, which it releases.
func (p *Pass) prepare(ctx context.Context, s *standing, link *upstream.Link) error {
	g := p.g
	if p.first && len(s.d.history) > 0 && (s.verdict == untested || s.verdict == poisoned && s.convictedOn == nil) {
		s.lent = p.arrived // This caller may have the rights that were missing.
	}
	// Even a list of Leases must not come from a poisoned apiserver.
	waits := p.waits() || p.readsCache() && !p.request.Observe && len(s.d.history) > 0
	for asked := time.Now(); !s.vetted.After(asked); {
		if s.current(link) && s.vetted.After(link.Dialed()) {
			break
		}
		vetting := g.join(&s.vetting, func() error { return g.vet(s, link, false) })
		if !waits {
			return nil
		}
		g.mu.Unlock()
		err := vetting.wait(ctx)
		g.mu.Lock()
		switch {
		case err != nil && !link.Usable():
			return upstream.ErrUnusable // The apiserver sent GOAWAY, which says nothing of its storage.
		case err != nil:
			return errUnanswered
		}
	}
	return nil
}

// accept applies the verdict on a link. The caller holds the guard's lock.
func (p *Pass) accept(s *standing, link *upstream.Link) error {
	g, d := p.g, s.d
	if len(d.history) == 0 {
		return nil
	}
	if s.verdict < poisoned {
		tested := s.tested.After(d.retest) && s.tested.After(link.Dialed())
		if !tested && p.readsCache() && !p.request.Observe {
			return errUnanswered
		}
		p.tainted, s.served = p.tainted || !tested, s.served || p.readsCache() && d.open == 0
		return nil
	}
	switch {
	case p.request.Observe:
	case s.verdict == diverged:
		return errDiverged
	case g.anyClean(d) && (p.readsCache() || !passesFences(p.resource())):
		return errElsewhere
	case p.readsCache() && !g.latest(d).Ack.AllowPoisoned:
		return errPoisoned
	case p.readsCache():
		d.servedPoison = true
	}
	p.tainted = true
	return nil
}

// vet tests an apiserver for poison and checks the storage behind it. link is the connection that needs it, or nil.
func (g *Guard) vet(s *standing, link *upstream.Link, patrol bool) error {
	begun := time.Now()
	verdict, err := g.test(g.ctx, s.d, s.target, link)
	var checked bool
	g.locked(func() { checked = link != nil && s.vetted.After(link.Dialed()) })
	if err == nil && verdict != diverged && !checked {
		err = g.check(s.d, s.target, brief{thorough: true, patrol: patrol})
		if err == nil && s.link != nil && !s.link.Probes(identity.Own()) {
			// Only its callers' credentials travel on this link, and they may reach little.
			err = g.recheck(s.d, brief{thorough: true})
		}
	}
	if err == nil {
		g.locked(func() { s.vetted = begun })
	}
	return err
}

// vetPeers starts the background work on the apiservers that the domain's own check does not reach.
func (g *Guard) vetPeers(d *domain) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.config.Pool.Shared() {
		for i, u := range g.config.Pool.Ready() {
			if s := g.standing(d, target{upstream: u}); i > 0 || len(d.history) > 0 {
				g.join(&s.vetting, func() error { return g.vet(s, nil, true) })
			}
		}
		return
	}
	// One poisoned link stays in use, to show whether its apiserver still runs. The others make way for new dials.
	var kept *standing
	for _, s := range g.standings {
		if s.d == d && s.convicted() && (kept == nil || s.link.Dialed().Before(kept.link.Dialed())) {
			kept = s
		}
	}
	for _, s := range g.standings {
		if s == kept {
			g.join(&s.testing, func() error { return g.try(s) })
		} else if s.d == d && s.verdict >= poisoned {
			s.link.Retire()
		}
	}
}

// testPeers tests every apiserver that pawl can reach, for a while.
func (g *Guard) testPeers(ctx context.Context, d *domain) {
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	var tests sync.WaitGroup
	for _, at := range g.peers(d, nil) {
		tests.Go(func() {
			if at.link == nil && at.upstream != nil && g.config.Pool.Shared() {
				at.link, _ = at.upstream.Link(ctx, newRequest(identity.Own()))
			}
			if at.link != nil || at.upstream != nil && !g.config.Pool.Shared() {
				_, _ = g.test(ctx, d, at, nil) // What gives no answer is tested before it serves.
			}
		})
	}
	tests.Wait()
}

// prune forgets closed links, old refusals and groups of which nothing is left. The caller holds g.mu.
func (g *Guard) prune() {
	maps.DeleteFunc(g.denied, func(_ right, until time.Time) bool { return time.Since(until) > denialMemory })
	if len(g.domains) > maxResources {
		recorded := map[string]bool{}
		for name := range g.records.resources {
			recorded[domainName(name.Group)] = true
		}
		maps.DeleteFunc(g.domains, func(name string, d *domain) bool {
			return d != g.core && d != g.events && !recorded[name] && len(d.history) == 0
		})
	}
	maps.DeleteFunc(g.standings, func(key standingKey, _ *standing) bool {
		return key.link != nil && key.link.Closed() || g.domains[key.d.name] != key.d
	})
}
