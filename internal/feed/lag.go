package feed

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// lagGrace is how long a watch cache may trail a known event before its feeds move.
const lagGrace = time.Second

// A lagProbe finds the links that are behind for one resource.
//
// A watch cache's revision says little alone: for a quiet resource it stays far
// below the store's. So a link lags only if an event is known to exist, from
// traffic or from another apiserver, that its cache does not reach in time.
type lagProbe struct {
	pool     *upstream.Pool
	resource schema.GroupResource
	// missed is the latest event that a link was found to lack.
	missed consistency.Revision
}

// A peer is a link whose watch cache was just probed.
type peer struct {
	link     *upstream.Link
	revision consistency.Revision
}

// round probes once. newest, if above 0, is an event that traffic has shown.
func (l *lagProbe) round(ctx context.Context, feeds []*Feed, newest consistency.Revision) {
	cohorts := byLink(feeds)
	best := l.bestPeer(ctx, cohorts)
	missed := make([]consistency.Revision, len(cohorts))
	var checks sync.WaitGroup
	for i, c := range cohorts {
		checks.Go(func() { missed[i] = l.check(ctx, c, best, newest) })
	}
	checks.Wait()
	l.missed = slices.Max(append(missed, l.missed))
}

// bestPeer returns the most advanced watch cache that can be found, if any.
func (l *lagProbe) bestPeer(ctx context.Context, cohorts []*cohort) peer {
	i := slices.IndexFunc(cohorts, func(c *cohort) bool { return c.lender() != nil })
	if i < 0 {
		return peer{}
	}
	lender := cohorts[i].lender()
	dialCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	links := l.pool.Peers(dialCtx, lender.spec.Scope.Probe(lender.spec.Credential))
	cancel()

	peers := make([]peer, len(links))
	var probes sync.WaitGroup
	for i, link := range links {
		elsewhere := func(c *cohort) bool { return c.link.Upstream() != link.Upstream() }
		if !l.pool.Shared() && !slices.ContainsFunc(cohorts, elsewhere) {
			continue
		}
		probes.Go(func() {
			revision, err := lender.cacheRevision(ctx, link)
			lender.update(func(p *probed) { p.refused = p.refused || errors.Is(err, errRefused) })
			if err == nil && revision < l.missed {
				link.Lagging(l.resource, time.Now())
			}
			peers[i] = peer{link, revision}
		})
	}
	probes.Wait()

	slices.SortFunc(peers, func(a, b peer) int { return cmp.Compare(b.revision, a.revision) })
	if len(peers) == 0 || peers[0].revision < l.missed && l.missed > highest(cohorts) {
		// Nothing has the missed event: it was lost with a rollback, or everything lags and will be found again.
		l.missed = 0
	}
	for _, p := range peers {
		// A cache that is ahead may hold a history that storage has lost.
		if !slices.ContainsFunc(cohorts, func(c *cohort) bool { return c.needs(p.revision) }) {
			break
		}
		if lender.spec.Vet == nil || lender.spec.Vet(ctx, p.link) == nil {
			return p
		}
	}
	return peer{}
}

// check moves a cohort's feeds if its link lags, and returns the event that it missed.
func (l *lagProbe) check(ctx context.Context, c *cohort, best peer, newest consistency.Revision) consistency.Revision {
	if !c.needs(max(best.revision, newest)) {
		return 0
	}
	began := time.Now()
	have, err := c.revision(ctx)
	if errors.Is(err, errRefused) {
		return 0
	}
	missed := newest
	if missed <= have && best.revision > have {
		if missed, err = c.firstMissed(ctx, best, have); err != nil {
			return 0
		}
	}
	if missed <= have {
		c.clear(max(have, best.revision))
		return 0
	}
	if !sleep(ctx, lagGrace) {
		return 0
	}
	if have, _ = c.revision(ctx); have >= missed || ctx.Err() != nil {
		return 0
	}
	c.link.Lagging(l.resource, began)
	for _, m := range c.members {
		m.stream.stop(&eviction{reason: Lagging, missed: missed})
	}
	return missed
}
