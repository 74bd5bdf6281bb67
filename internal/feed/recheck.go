package feed

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// overdueAfter is over the minute between an apiserver's bookmarks, and under the 75 s of history that it keeps.
	overdueAfter = 65 * time.Second
	// bookmarkTimeout is the shortest watch that gets a bookmark: one is sent 2 s before the end.
	bookmarkTimeout = 3 * time.Second
	// bookmarkTries is the number of rounds in which a feed seeks a bookmark from one position.
	bookmarkTries = 5
)

// A recheck is a side watch: a short one, beside a feed's own stream and from
// its position. It serves a feed whose bookmark is overdue, and one that is
// stranded, because a peer's history starts after its position. The stream is
// left alone unless the side watch shows what it missed, since an idle
// resource often has no bookmarks at all.
type recheck struct {
	member
	overdue bool
	// target is how far a watch cache must have come to be worth asking.
	target consistency.Revision
}

// horizon returns a revision that the feeds must reach to be able to move to any of the peers, or 0 if they can already.
func (g *group) horizon(all cohort, peers []peer) consistency.Revision {
	all = slices.DeleteFunc(all, func(m member) bool { return m.tries.Load() >= bookmarkTries })
	if len(all) == 0 || len(peers) == 0 {
		return 0
	}
	last := slices.MinFunc(all, func(a, b member) int { return cmp.Compare(a.settled(), b.settled()) })
	from := last.settled()
	if from >= peers[0].revision || !g.tracker.mayAskForHistory() {
		return 0
	}
	var horizon atomic.Uint64
	var glances sync.WaitGroup
	for _, p := range peers {
		glances.Go(func() {
			if seen, _ := last.prober().glance(p, from); seen.expired {
				horizon.Store(uint64(p.revision))
				g.tracker.historyLost.Store(int64(g.tracker.now()))
			}
		})
	}
	glances.Wait()
	return consistency.Revision(horizon.Load())
}

// recheck starts the side watches that a cohort needs.
func (c cohort) recheck(horizon consistency.Revision) {
	if !slices.ContainsFunc(c, func(m member) bool { return m.overdue() || m.stranded(horizon) }) {
		return
	}
	have, err := c.reach(horizon)
	for _, m := range c {
		r, stranded := recheck{member: m, overdue: m.overdue(), target: have}, m.stranded(horizon)
		if stranded {
			m.tries.Add(1)
		}
		switch {
		case err == nil && have <= m.fork().whole():
			// There is nothing that the stream could have missed.
			m.checked.Store(int64(m.group.tracker.now()))
			continue
		case stranded && (err != nil || have >= horizon):
			r.target = horizon
		case !r.overdue:
			continue
		}
		if m.rechecking.CompareAndSwap(false, true) {
			go r.run()
		}
	}
}

// overdue reports whether the feed has waited long, without a word and without a check.
func (f *Feed) overdue() bool {
	waiting := f.waiting.Load()
	return waiting > 0 && !f.rechecking.Load() && f.group.tracker.now()-time.Duration(max(waiting, f.checked.Load())) > overdueAfter
}

func (f *Feed) stranded(horizon consistency.Revision) bool {
	return f.settled() < horizon && !f.rechecking.Load() && f.tries.Load() < bookmarkTries
}

// settled returns the revision that the feed has come to, by its stream or by a side watch.
func (f *Feed) settled() consistency.Revision {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(f.position.revision, f.vouched)
}

func (f *Feed) fork() *position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.position.fork(f.vouched)
}

// run ends with the feed at the latest.
func (r recheck) run() {
	defer r.rechecking.Store(false)
	tracker := r.group.tracker
	if tracker.rechecks.Acquire(r.ctx, 1) != nil {
		return
	}
	defer tracker.rechecks.Release(1)

	began, waiting := tracker.now(), r.waiting.Load()
	seen, answered := r.sideWatch()
	if answered {
		r.checked.Store(int64(began))
	}
	switch {
	case seen.bookmark > 0:
		r.update(func() { r.vouched = max(r.vouched, seen.bookmark) })
		r.tries.Store(0)
	case !r.overdue || waiting == 0:
	// Where bookmarks never come, as for Events, an idle position expires under a good stream.
	case seen.event > 0, seen.expired && r.stream.bookmarked.Load():
		if sleep(r.ctx, lagGrace) && r.waiting.Load() == waiting {
			r.stream.stop(&eviction{reason: Silent, missed: seen.event})
		}
	}
}

// sideWatch asks one upstream after another, until one has the history.
func (r recheck) sideWatch() (seen glimpse, answered bool) {
	at, spec := r.fork(), r.spec
	spec.Header = upstream.MetadataOnly(true)
	spec.Vet = func(ctx context.Context, link *upstream.Link) error {
		if have, err := r.prober().reach(link, r.target); err == nil && have < r.target {
			return errInconclusive
		}
		return r.spec.vet(ctx, link)
	}
	tracker := r.group.tracker
	var lacking []*upstream.Link
	for route := tracker.pool.Route(spec.Request(at.whole(), bookmarkTimeout), nil); route.Left() > 0 && r.ctx.Err() == nil; {
		ctx, cancel := context.WithTimeout(r.ctx, bookmarkTimeout+openTimeout)
		resp, err := route.Next(ctx)
		var news glimpse
		if err == nil {
			at.resume()
			news, err = firstNews(resp, *at)
		}
		cancel()
		switch {
		case err == nil && !news.expired:
			for _, link := range lacking {
				tracker.shun(link)
			}
			return news, true
		case err == nil:
			seen, lacking = news, append(lacking, resp.Link)
		case resp != nil:
			// Asking again soon would only add to the refusals.
			return seen, true
		}
	}
	return seen, seen.expired
}
