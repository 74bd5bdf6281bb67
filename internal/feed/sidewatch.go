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

// A sideWatch is a short watch, beside a feed's own stream and from
// its position. It serves a feed whose bookmark is overdue, and one that cannot
// move, because a peer's history starts after its position. The stream is
// left alone unless the side watch shows what it missed, since an idle
// resource often has no bookmarks at all.
type sideWatch struct {
	member
	overdue bool
	// target is how far a watch cache must have come to be worth asking.
	target consistency.Revision
}

// revisionToMove returns a revision that the feeds must reach to be able to move to any of the peers, or 0 if they can already.
func (g *group) revisionToMove(all feedSet, peers []peer) consistency.Revision {
	if len(peers) == 0 {
		return 0
	}
	newest := peers[0].revision
	all = slices.DeleteFunc(all, func(m member) bool { return !m.seeking(newest) })
	if len(all) == 0 || !g.tracker.restarted() && !g.tracker.historyProbes.Allow() {
		return 0
	}
	last := all.last()
	var lost atomic.Bool
	var watches sync.WaitGroup
	for _, p := range peers {
		watches.Go(func() {
			if seen, _ := last.prober().shortWatch(p, last.settled()); seen.expired {
				lost.Store(true)
			}
		})
	}
	if watches.Wait(); !lost.Load() {
		return 0
	}
	g.tracker.noteRestart()
	return newest
}

// last returns the member that needs the oldest history.
func (c feedSet) last() member {
	return slices.MinFunc(c, func(a, b member) int { return cmp.Compare(a.settled(), b.settled()) })
}

// startSideWatches starts the side watches that a set needs.
func (c feedSet) startSideWatches(needed consistency.Revision) {
	if !slices.ContainsFunc(c, func(m member) bool { return m.overdue() || m.seeking(needed) }) {
		return
	}
	have, err := c.refresh(needed)
	for _, m := range c {
		r, seeking := sideWatch{member: m, overdue: m.overdue(), target: have}, m.seeking(needed)
		idle := err == nil && have <= m.fork().whole()
		if seeking {
			m.update(func() { m.attempts.add(needed, idle) })
		}
		switch {
		case idle:
			// There is nothing that the stream could have missed, and no bookmark to be had.
			m.confirmed.Store(int64(m.group.tracker.now()))
		case (seeking || r.overdue) && m.sideWatching.CompareAndSwap(false, true):
			go r.run()
		}
	}
}

// attempts are the side watches of a feed that cannot move, since it last came further.
type attempts struct {
	count int
	// idleAt is the revision needed at the last one, if that found the watch cache no further than the feed.
	idleAt consistency.Revision
}

func (a *attempts) add(needed consistency.Revision, idle bool) {
	if idle {
		a.idleAt = needed
	} else if a.idleAt > 0 {
		*a = attempts{}
	}
	a.count++
}

// seeking reports whether the feed is short of a revision, and a side watch may yet get it there.
func (f *Feed) seeking(needed consistency.Revision) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	worthTrying := f.attempts.count < bookmarkTries || f.attempts.idleAt > 0 && f.attempts.idleAt < needed
	return worthTrying && !f.followed && max(f.position.revision, f.sideBookmark) < needed && !f.sideWatching.Load()
}

// overdue reports whether the feed has waited long, without an event and without being found to miss none.
func (f *Feed) overdue() bool {
	waiting := f.waiting.Load()
	return waiting > 0 && !f.sideWatching.Load() && f.group.tracker.now()-time.Duration(max(waiting, f.confirmed.Load())) > overdueAfter
}

// settled returns the revision that the feed has come to, by its stream or by a side watch.
func (f *Feed) settled() consistency.Revision {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(f.position.revision, f.sideBookmark)
}

func (f *Feed) fork() *position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.position.fork(f.sideBookmark)
}

// run ends with the feed at the latest.
func (r sideWatch) run() {
	defer r.sideWatching.Store(false)
	tracker := r.group.tracker
	release, err := tracker.sideWatches.Acquire(r.ctx, r.spec.Credential.Key())
	if err != nil {
		return
	}
	defer release()

	began, waiting := tracker.now(), r.waiting.Load()
	seen, answered := r.ask()
	if answered {
		r.confirmed.Store(int64(began))
	}
	switch {
	case seen.bookmark > 0:
		// Only a bookmark counts. A side watch that merely showed nothing may have been cut short, or silent itself.
		r.update(func() { r.sideBookmark, r.attempts = max(r.sideBookmark, seen.bookmark), attempts{} })
	case !r.overdue || waiting == 0:
	// Where bookmarks never come, as for Events, an idle position expires under a good stream.
	case seen.event > 0, seen.expired && r.stream.bookmarked.Load():
		if sleep(r.ctx, lagGrace) && r.waiting.Load() == waiting {
			r.stream.stop(&moveError{reason: Silent, missed: seen.event, known: time.Now().Add(-lagGrace)})
		}
	}
}

// ask tries one upstream after another, until one has the history.
func (r sideWatch) ask() (seen watchResult, answered bool) {
	at, spec := r.fork(), r.spec
	spec.Header = metadataOnly
	spec.Vet = func(ctx context.Context, link *upstream.Link) error {
		if have, err := r.prober().refresh(link, r.target); err == nil && have < r.target {
			return errInconclusive
		}
		return r.spec.vet(ctx, link)
	}
	tracker := r.group.tracker
	var lacking []*upstream.Link
	for route := tracker.pool.Route(spec.Request(at.whole(), bookmarkTimeout), nil); route.Left() > 0 && r.ctx.Err() == nil; {
		ctx, cancel := context.WithTimeout(r.ctx, bookmarkTimeout+2*probeTimeout)
		resp, err := route.Next(ctx)
		var result watchResult
		if err == nil {
			at.resume()
			result, err = firstPast(resp, *at)
		}
		cancel()
		switch {
		case err == nil && !result.expired:
			for _, link := range lacking {
				tracker.retire(link)
			}
			return result, true
		case err == nil:
			seen, lacking = result, append(lacking, resp.Link)
		case resp != nil:
			// Asking again soon would only add to the refusals.
			return seen, true
		}
	}
	return seen, seen.expired
}
