package feed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// A member is a feed, and the stream that it had when a round of probes began.
type member struct {
	*Feed
	stream *stream
}

// cleared returns a revision up to which the member's apiserver lacks nothing that it needs.
func (m member) cleared() consistency.Revision {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.position.revision, m.sideBookmark, m.stream.cleared)
}

// A feedSet is feeds of one resource that stream from the same apiserver: on one
// upstream or, behind a single address, on one link.
type feedSet []member

// A place is an apiserver, and the storage that some of its watch caches follow.
type place struct {
	upstream *upstream.Upstream
	link     *upstream.Link // behind a single address
	domain   string
}

func (m member) apiserver() place {
	at := place{upstream: m.stream.Link.Upstream()}
	if m.group.tracker.pool.Shared() {
		at.link = m.stream.Link
	}
	return at
}

func byApiserver(feeds []*Feed) []feedSet {
	sets := map[place]feedSet{}
	for _, f := range feeds {
		f.mu.Lock()
		m, movable := member{f, f.stream}, !f.position.lost && f.stream.ctx.Err() == nil
		f.mu.Unlock()
		if at := m.apiserver(); movable {
			sets[at] = append(sets[at], m)
		}
	}
	return slices.Collect(maps.Values(sets))
}

func (c feedSet) group() *group { return c[0].group }

func (c feedSet) place() place {
	at := c[0].apiserver()
	at.domain = c.group().tracker.Domain(c.group().resource)
	return at
}

// lender returns a member whose credential may probe. One that is throttled must not leave the others' feeds unprobed.
func (c feedSet) lender() (lender member, ok bool) {
	for _, m := range c {
		if m.stream.refused.Load() || m.ctx.Err() != nil {
			continue
		}
		if !m.prober().keptWaiting() {
			return m, true
		}
		if !ok {
			lender, ok = m, true
		}
	}
	return lender, ok
}

// heard returns the highest revision that the apiserver has sent to any of the feeds.
func (c feedSet) heard() (heard consistency.Revision) {
	for _, m := range c {
		m.update(func() { heard = max(heard, m.stream.heard) })
	}
	return heard
}

// needs reports whether some feed could be missing an event up to a revision.
func (c feedSet) needs(revision consistency.Revision) bool {
	return slices.ContainsFunc(c, func(m member) bool { return m.cleared() < revision }) && c.heard() < revision
}

func anyNeeds(sets []feedSet, revision consistency.Revision) bool {
	return slices.ContainsFunc(sets, func(c feedSet) bool { return c.needs(revision) })
}

func (c feedSet) clear(revision consistency.Revision) {
	for _, m := range c {
		m.update(func() { m.stream.cleared = max(m.stream.cleared, revision) })
	}
}

// lagging records that the set's apiserver is behind. Followers alone leave its link in use, since they change nothing.
func (c feedSet) lagging(since time.Time) {
	link, resource := c[0].stream.Link, c.group().resource
	if slices.ContainsFunc(c, func(m member) bool { return !m.followed }) {
		link.Lagging(resource, since)
	} else {
		link.Upstream().MarkLagging(resource, since)
	}
}

func (c feedSet) move(cause *moveError) {
	for _, m := range c {
		m.stream.stop(cause)
	}
}

// refresh returns how far the apiserver's watch cache has come, as prober.refresh
// does. One that does not say has come as far as its feeds show.
func (c feedSet) refresh(target consistency.Revision) (consistency.Revision, error) {
	for {
		m, ok := c.lender()
		if !ok {
			return c.heard(), errRefused
		}
		have, err := m.refresh(target)
		if !errors.Is(err, errRefused) {
			return max(have, c.heard()), err
		}
		m.stream.refused.Store(true)
		if errors.Is(err, errUnauthorized) {
			// The watch could no longer move. It ends now, and its client comes back with a new credential.
			m.stream.stop(&moveError{reason: Ended})
		}
	}
}

func (m member) refresh(target consistency.Revision) (consistency.Revision, error) {
	p, link := m.prober(), m.stream.Link
	have, err := p.refresh(link, target)
	if unprobeable(err) && !m.group.tracker.pool.Shared() {
		if others := p.linksTo(link.Upstream()); len(others) > 0 {
			return p.refresh(others[0], target)
		}
	}
	return have, err
}

// await is refresh, after a grace in which a healthy apiserver catches up.
func (c feedSet) await(ctx context.Context, target consistency.Revision) (consistency.Revision, error) {
	began := time.Now()
	have, err := c.refresh(target)
	if rest := lagGrace - time.Since(began); have < target && rest > 0 && !errors.Is(err, errInconclusive) {
		if !sleep(ctx, rest) {
			return have, errInconclusive
		}
		return c.refresh(0)
	}
	return have, err
}

// unprobeable reports a link that takes no more requests, as after GOAWAY. Its open streams may well go on.
func unprobeable(err error) bool {
	return err != nil && !errors.Is(err, errInconclusive) && !errors.Is(err, context.DeadlineExceeded)
}
