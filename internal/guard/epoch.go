package guard

import (
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

type renewal bool

const (
	// forgetRecords is for storage that has another history.
	forgetRecords renewal = true
	// keepRecords is for clients that were shown another history than storage has.
	keepRecords renewal = false
)

// renew starts a new epoch: whatever clients hold of d is void. The caller holds g.turning and g.mu, which renew
// releases for a while. Floors and caches go first, so that no request of the new epoch meets an old one.
func (g *Guard) renew(d *domain, how renewal) {
	covered := g.covers(d)
	g.mu.Unlock()
	g.config.OnEpoch(covered)
	g.mu.Lock()

	now := time.Now()
	for _, other := range g.domains {
		if other == d || d == g.core && g.follows(other) {
			other.Boundary, other.since, other.servedPoison = max(other.Boundary, other.shown), now, false
			if how == forgetRecords {
				other.shown, other.passed, other.lastGood, other.Unrecorded = 0, now, time.Time{}, nil
			}
		}
	}
	for p := range g.passes {
		if p.cancel != nil && covered(groupResource(p.resource())) && !p.request.Observe {
			p.leave() // A client that is cut off will not hear the 410.
			p.cancel(ErrNewEpoch)
		}
	}
	g.positions.expire(covered)
	g.records.changed = true
	if how == keepRecords {
		return
	}
	for _, r := range g.records.resources {
		if covered(groupResource(r.Resource)) {
			g.records.drop(r)
		}
	}
	if d == g.core {
		g.records.cluster, g.records.heartbeat = consistency.Sighting{}, ledger.Object{}
	}
}

// renewIf starts a new epoch if a condition, which runs under the lock, still holds.
func (g *Guard) renewIf(d *domain, how renewal, holds func() bool) {
	g.turning.Lock()
	defer g.turning.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if holds() {
		g.renew(d, how)
	}
}
