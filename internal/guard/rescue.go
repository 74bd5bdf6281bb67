package guard

import (
	"context"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

// ResourcesOf returns the resources that an incident in a domain applies to.
func (g *Guard) ResourcesOf(domain string) (match Match) {
	g.locked(func() { match = g.covers(g.domain(domain)) })
	return match
}

// PoisonedLinks returns open links that lead to apiservers with a domain's lost history.
func (g *Guard) PoisonedLinks(domain string) (links []*upstream.Link) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.standings {
		if s.d.name == domain && s.convicted() {
			links = append(links, s.convictedOn)
		}
	}
	return links
}

// VetForGets returns a Vet that keeps gets away from apiservers whose storage is known to have diverged.
func (g *Guard) VetForGets(domain string) func(context.Context, *upstream.Link) error {
	return func(_ context.Context, link *upstream.Link) error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if s := g.standings[standingKey{g.targetOf(link), g.domains[domain]}]; s != nil && s.verdict == diverged {
			return errDiverged
		}
		return nil
	}
}
