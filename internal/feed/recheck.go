package feed

import (
	"time"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	// overdueAfter is a little over the minute between an apiserver's bookmarks.
	overdueAfter = 70 * time.Second
	// bookmarkTimeout is the shortest watch that gets a bookmark: one is sent 2 s before the end.
	bookmarkTimeout = 3 * time.Second
)

// recheck opens a side watch for a feed whose bookmark is overdue, or that
// needs one early to be able to move to an upstream that has restarted. The
// feed's own stream is left alone unless the side watch shows what it missed:
// on old apiservers an idle resource has no bookmarks at all.
func (t *Tracker) recheck(f *Feed) {
	waiting := time.Duration(f.waiting.Load())
	f.mu.Lock()
	defer f.mu.Unlock()
	overdue := waiting > 0 && time.Since(t.began)-waiting > overdueAfter && time.Since(f.probed.rechecked) > overdueAfter
	early := f.probed.tries > 0 && f.vouched() < f.probed.wanted
	if !overdue && !early || f.probed.rechecking || f.position.lost {
		return
	}
	select {
	case t.rechecks <- struct{}{}:
	default:
		return
	}
	f.probed.rechecking = true
	f.probed.tries--
	go func(current *stream, at, from consistency.Revision) {
		defer func() { <-t.rechecks }()
		f.sideWatch(current, at, from, overdue)
		f.update(func(p *probed) {
			p.rechecking = false
			if overdue {
				p.rechecked = time.Now()
			}
		})
	}(f.stream, f.position.revision, f.vouched())
}

// vouched returns the revision up to which the feed has delivered everything. The caller holds f.mu.
func (f *Feed) vouched() consistency.Revision {
	if f.probed.bookmarkAfter == f.position.revision {
		return max(f.probed.bookmark, f.position.revision)
	}
	return f.position.revision
}

// sideWatch looks for what follows from, for a feed that stands at the given revision.
func (f *Feed) sideWatch(current *stream, at, from consistency.Revision, overdue bool) {
	seen, err := glance(f.ctx, current.Link, f.spec, from, bookmarkTimeout)
	switch {
	case err == nil && seen.bookmark > 0:
		f.update(func(p *probed) { p.bookmark, p.bookmarkAfter = seen.bookmark, at })
	case !overdue, err == nil && seen == glimpse{}:
	case seen.expired && f.spec.Scope.Resource.Resource == "events":
		// Events have no watch cache and no bookmarks, so an idle position is compacted away under a good stream.
	case sleep(f.ctx, lagGrace):
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.position.revision == at {
			current.stop(&eviction{reason: Silent})
		}
	}
}
