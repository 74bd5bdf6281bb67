package feed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// bookmarkTries is the number of rounds in which a feed seeks a bookmark for a new upstream.
const bookmarkTries = 3

// A cohort is the feeds of one resource on one link, as they stood when a round began.
type cohort struct {
	link    *upstream.Link
	members []member
}

type member struct {
	feed   *Feed
	stream *stream
	// clear is a revision up to which the feed misses nothing.
	clear consistency.Revision
}

func byLink(feeds []*Feed) []*cohort {
	cohorts := map[*upstream.Link]*cohort{}
	for _, f := range feeds {
		f.mu.Lock()
		m := member{feed: f, stream: f.stream, clear: max(f.position.revision, f.probed.clear)}
		movable := !f.position.lost && m.stream.ctx.Err() == nil
		f.mu.Unlock()
		if !movable {
			continue
		}
		link := m.stream.Link
		if cohorts[link] == nil {
			cohorts[link] = &cohort{link: link}
		}
		cohorts[link].members = append(cohorts[link].members, m)
	}
	return slices.Collect(maps.Values(cohorts))
}

// lender returns a feed whose credential may probe, or nil.
func (c *cohort) lender() *Feed {
	for _, m := range c.members {
		m.feed.mu.Lock()
		refused := m.feed.probed.refused
		m.feed.mu.Unlock()
		if !refused {
			return m.feed
		}
	}
	return nil
}

// heard returns the highest revision that the link has sent to any of the feeds.
func (c *cohort) heard() consistency.Revision {
	var heard consistency.Revision
	for _, m := range c.members {
		m.feed.mu.Lock()
		heard = max(heard, m.stream.heard)
		m.feed.mu.Unlock()
	}
	return heard
}

func highest(cohorts []*cohort) consistency.Revision {
	var heard consistency.Revision
	for _, c := range cohorts {
		heard = max(heard, c.heard())
	}
	return heard
}

// needs reports whether some feed could be missing an event up to a revision.
func (c *cohort) needs(revision consistency.Revision) bool {
	return slices.ContainsFunc(c.members, func(m member) bool { return m.clear < revision }) && c.heard() < revision
}

func (c *cohort) clear(revision consistency.Revision) {
	for _, m := range c.members {
		m.feed.update(func(p *probed) { p.clear = max(p.clear, revision) })
	}
}

// revision returns how far the link's watch cache is known to have come. A link
// that does not answer has come as far as its feeds show.
func (c *cohort) revision(ctx context.Context) (consistency.Revision, error) {
	for lender := c.lender(); lender != nil; lender = c.lender() {
		revision, err := lender.cacheRevision(ctx, c.link)
		if !errors.Is(err, errRefused) {
			return max(revision, c.heard()), err
		}
		lender.update(func(p *probed) { p.refused = true })
	}
	return c.heard(), errRefused
}

// firstMissed returns an event after have that a peer holds and the cohort's feeds may need, or 0.
func (c *cohort) firstMissed(ctx context.Context, best peer, have consistency.Revision) (consistency.Revision, error) {
	scopes := c.scopes(best, have)
	missed := make([]consistency.Revision, len(scopes)+1)
	var looks errgroup.Group
	looks.SetLimit(64)
	for i, m := range scopes {
		looks.Go(func() error {
			spec := Spec{Scope: m.feed.spec.Scope, Credential: m.feed.spec.Credential}
			link := m.feed.beside(ctx, best.link)
			seen, err := glance(ctx, link, spec, max(have, m.clear), time.Second)
			missed[i] = seen.event
			if seen.expired {
				missed[i], err = c.compare(ctx, peer{link, best.revision}, spec)
			}
			return err
		})
	}
	err := looks.Wait()
	if found := slices.Max(missed); found > 0 {
		return found, nil
	}
	return 0, err
}

// scopes returns the member that is furthest behind in each scope. A scope that covers all others stands for them.
func (c *cohort) scopes(best peer, have consistency.Revision) []member {
	scopes := map[upstream.Scope]member{}
	oldest := best.revision
	for _, m := range c.members {
		if other, ok := scopes[m.feed.spec.Scope]; max(m.clear, have) < best.revision && (!ok || m.clear < other.clear) {
			scopes[m.feed.spec.Scope] = m
			oldest = min(oldest, m.clear)
		}
	}
	for scope, m := range scopes {
		if scope.Namespace == "" && scope.Name == "" {
			m.clear = oldest
			return []member{m}
		}
	}
	return slices.Collect(maps.Values(scopes))
}

// beside returns a link to the same place as link, as far as can be known, that may carry the feed's credential.
func (f *Feed) beside(ctx context.Context, link *upstream.Link) *upstream.Link {
	req := f.spec.Scope.Probe(f.spec.Credential)
	if link.Carries(req) {
		return link
	}
	best := peer{link: link}
	for _, other := range f.tracker.pool.Peers(ctx, req) {
		if other.Upstream() != link.Upstream() {
			continue
		}
		if revision, _ := f.cacheRevision(ctx, other); revision >= best.revision {
			best = peer{other, revision}
		}
	}
	return best.link
}

// compare decides whether the link lags behind a peer whose history starts too
// late to say, as after a restart. It returns a revision that the link must reach, or 0.
func (c *cohort) compare(ctx context.Context, best peer, spec Spec) (consistency.Revision, error) {
	// From 1.31 a quorum list brings a quiet resource's cache up to the store's revision.
	nudgeCtx, cancel := context.WithTimeout(ctx, lagGrace)
	if resp, err := c.link.Do(nudgeCtx, spec.Scope.Probe(spec.Credential)); err == nil {
		_ = resp.Body.Close()
	}
	cancel()
	if have, _ := c.revision(ctx); have < best.revision {
		theirs, err := takeCensus(ctx, best.link, spec)
		if err != nil {
			return 0, err
		}
		if ours, err := takeCensus(ctx, c.link, spec); err != nil || ours != theirs {
			return best.revision, nil
		}
	}
	// The feeds could not move to that peer from where they stand.
	for _, m := range c.members {
		m.feed.update(func(p *probed) { p.wanted, p.tries = best.revision, bookmarkTries })
	}
	return 0, nil
}
