package feed

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// lagGrace is how long a watch cache may trail a known event before its feeds move.
const lagGrace = time.Second

// A peer is a link whose watch cache was just probed.
type peer struct {
	link     *upstream.Link
	revision consistency.Revision
}

// peers probes the apiservers that the feeds could move to. The most advanced comes first.
func (g *group) peers(sets []feedSet) []peer {
	all := slices.Concat(sets...)
	lender, ok := all.lender()
	if !ok {
		return nil
	}
	links := lender.prober().links()
	peers, errs := make([]peer, len(links)), make([]error, len(links))
	var probes sync.WaitGroup
	for i, link := range links {
		if g.mayMoveTo(link.Upstream(), sets) {
			peers[i].link = link
			probes.Go(func() { peers[i].revision, errs[i] = lender.prober().cacheRevision(link) })
		}
	}
	probes.Wait()
	if errors.Is(errors.Join(errs...), errRefused) {
		// An apiserver that is starting refuses everyone, so only the lender's own can rule it out.
		_, _ = all.refresh(0)
	}
	peers = slices.DeleteFunc(peers, func(p peer) bool { return p.revision == 0 })
	slices.SortFunc(peers, func(a, b peer) int { return cmp.Compare(b.revision, a.revision) })
	return peers
}

// mayMoveTo reports whether an upstream can lead to another apiserver than some set's.
func (g *group) mayMoveTo(u *upstream.Upstream, sets []feedSet) bool {
	return g.tracker.pool.Shared() || slices.ContainsFunc(sets, func(c feedSet) bool { return c[0].stream.Link.Upstream() != u })
}

// moveLagging moves the feeds whose apiserver is behind. written, if above 0, is an event that traffic has shown, and
// late one that is overdue.
//
// A watch cache's revision says little alone: for a quiet resource it stays far
// below the store's. So an apiserver lags only if an event is known to exist,
// from traffic or from a peer, that its cache does not reach in time.
func (g *group) moveLagging(ctx context.Context, sets []feedSet, peers []peer, written, late consistency.Revision) {
	g.reportLagging(sets, peers)
	best := bestVetted(sets, peers)
	behind := slices.DeleteFunc(slices.Clone(sets), func(c feedSet) bool { return !c.needs(max(best.revision, written)) })
	if all := slices.Concat(behind...); !anyNeeds(behind, written) && g.quiet(all, best) {
		all.clear(best.revision)
		return
	}
	missed := make([]consistency.Revision, len(behind))
	var probes sync.WaitGroup
	for i, c := range behind {
		probes.Go(func() {
			if missed[i] = g.moveIfLate(c, best, late); missed[i] == 0 {
				missed[i] = g.moveIfLagging(ctx, c, best, written)
			}
		})
	}
	probes.Wait()
	for _, revision := range missed {
		if revision > 0 {
			g.missed, g.lagged = max(g.missed, revision), g.tracker.now()
		}
	}
}

// reportLagging goes on reporting an apiserver that the feeds have left, until it catches up.
func (g *group) reportLagging(sets []feedSet, peers []peer) {
	for _, p := range peers {
		if p.revision < g.missed {
			p.link.Lagging(g.resource, time.Now())
			g.lagged = g.tracker.now()
		}
	}
	lacking := len(peers) > 0 && peers[0].revision < g.missed
	if lacking && !slices.ContainsFunc(sets, func(c feedSet) bool { return !c.needs(g.missed) }) {
		// Nothing has the event: it was lost with a rollback, or everything lags and will be found again.
		g.missed = 0
	}
}

// bestVetted returns the most advanced peer that is ahead of some feed and passes its Vet, if any. A cache that is ahead may
// hold a history that storage has lost.
//
// A Vet's checks go on when its caller gives up, so one that is slow is asked again after the others. Leaving it for the
// next round would not do: behind a single address that has other links, whose checks start from nothing.
func bestVetted(sets []feedSet, peers []peer) peer {
	peers = slices.Clone(peers)
	for began := time.Now(); len(peers) > 0 && time.Since(began) < ProbeInterval; peers = peers[1:] {
		p := peers[0]
		i := slices.IndexFunc(sets, func(c feedSet) bool { return c.needs(p.revision) })
		if i < 0 {
			continue
		}
		m := sets[i][0]
		ctx, cancel := context.WithTimeout(m.ctx, probeTimeout)
		err := m.spec.vet(ctx, p.link)
		cancel()
		if err == nil {
			return p
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			peers = append(peers, p)
		}
	}
	return peer{}
}

// moveIfLate moves a set's feeds if their apiserver lacks an overdue event that a peer has, and returns that event.
func (g *group) moveIfLate(c feedSet, best peer, late consistency.Revision) consistency.Revision {
	if late == 0 || best.revision < late || !c.needs(late) {
		return 0
	}
	began := time.Now()
	if have, err := c.refresh(0); err != nil || have >= late {
		return 0
	}
	best.link.AllowWork()
	c.lagging(began)
	c.move(&moveError{reason: Lagging, missed: late, known: began})
	return late
}

// moveIfLagging moves a set's feeds if their apiserver lags, and returns the event that it lacks.
func (g *group) moveIfLagging(ctx context.Context, c feedSet, best peer, written consistency.Revision) consistency.Revision {
	began := time.Now()
	have, probeErr := c.await(ctx, max(best.revision, written))
	missed := written
	switch {
	case errors.Is(probeErr, errInconclusive):
		return 0
	case errors.Is(probeErr, context.DeadlineExceeded):
		// It may only be busy: leave it for a peer that does better, and not otherwise.
		missed = 0
	}
	if missed <= have && have < best.revision {
		var err error
		if missed, err = g.firstMissed(c, best, have); missed == 0 && err != nil {
			return 0
		}
	}
	if missed <= have {
		c.clear(max(have, best.revision))
		return 0
	}
	if best.revision >= missed {
		best.link.AllowWork()
	}
	move := &moveError{reason: Lagging, missed: missed, known: began}
	if unprobeable(probeErr) {
		// Nothing shows that it lags, and nothing could.
		move.reason, missed = Ended, 0
	} else {
		c.lagging(began)
	}
	c.move(move)
	return missed
}
