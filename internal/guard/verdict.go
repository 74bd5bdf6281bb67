package guard

import (
	"context"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// confirmations is how often evidence from an aggregated API is read again through each apiserver.
	confirmations = 6
	// lenderPatience is how long the requests that led to an incident stay open, lending their credentials to its survey.
	lenderPatience = 2 * time.Second
)

// convict decides what follows from evidence that a check begun at some time has found.
func (g *Guard) convict(found *proof, begun time.Time) error {
	resource := found.Object.Resource
	current := func() bool { return !g.scope(resource).renewedAfter(begun) }
	if isEvents(resource) {
		g.renewIf(g.events, forgetRecords, func() bool {
			g.core.doubted = time.Now()
			return current()
		})
		return nil
	}
	d, err := g.owner(g.ctx, found.Object)
	if d == nil {
		return err
	}
	if d != g.core {
		if guilty, err := g.convictGroup(d, found, current); !guilty {
			return err
		}
	}
	if inquiry := g.open(d, found, current); inquiry != nil {
		inquiry.waitFor(g.ctx, lenderPatience)
	}
	return nil
}

// convictGroup reports whether evidence in a group outside the core calls for an incident of that group's own.
func (g *Guard) convictGroup(d *domain, found *proof, current func() bool) (bool, error) {
	var follows bool
	g.locked(func() { follows = g.follows(d) })
	if follows {
		// If the core went back too, that is the one incident. Not through its queue, where this very check may be.
		if err := g.check(g.core, target{}, brief{thorough: true, patrol: true}); err != nil {
			return false, err
		}
	}
	why := g.erratic(g.ctx, d, found)
	if why == "" {
		return true, nil
	}
	g.renewIf(d, forgetRecords, func() bool {
		if !current() || g.scope(found.Object.Resource).fence() != 0 {
			return false
		}
		d.unprotected = why
		g.config.Log.Warn("an API group is unprotected", "group", d.name, "why", why)
		return true
	})
	return false, nil
}

// erratic says why a group's revisions are not positions in one history, or returns "" if they seem to be.
func (g *Guard) erratic(ctx context.Context, d *domain, found *proof) string {
	ctx, cancel := context.WithTimeout(ctx, longPatience)
	defer cancel()
	if g.listsTrailObjects(ctx, found) {
		return "the revisions of its lists do not cover those of its objects"
	}
	if found.Kind == consistency.CacheDisagrees {
		return ""
	}
	// New writes can overtake the record, but only once: low after high is not one counter.
	targets, overtaken := g.peers(d, found.link), false
	for range confirmations {
		for _, at := range targets {
			revision := reader{g: g, at: at}.revisionOf(ctx, found.Object)
			if low := revision != 0 && revision < found.Recorded.Revision; low && overtaken {
				return "its revisions alternate, as those of replicas with their own counters do"
			}
			overtaken = overtaken || revision >= found.Recorded.Revision
		}
	}
	return ""
}

// listsTrailObjects reports whether a list's revision is below that of an object read just before it.
func (g *Guard) listsTrailObjects(ctx context.Context, found *proof) bool {
	var latest ledger.Ref
	g.locked(func() {
		if r := g.records.resources[found.Object.Resource]; r != nil {
			if e, ok := r.live.Max(); ok {
				latest = r.record(e).Ref
			}
		}
	})
	if found.Object.Name != "" {
		latest = found.Object
	}
	if latest.Name == "" {
		return false
	}
	r := reader{g: g, at: g.targetOf(found.link)}
	object := r.revisionOf(ctx, latest)
	latest.Name = ""
	list, err := r.list(ctx, latest, quorum)
	return err == nil && list.listed < object
}

// revisionOf reads the revision of an object or, without a name, of a collection. It is 0 if there is no answer.
func (r reader) revisionOf(ctx context.Context, ref ledger.Ref) consistency.Revision {
	if ref.Name == "" {
		list, _ := r.list(ctx, ref, quorum)
		return list.listed
	}
	object, _ := r.get(ctx, ref)
	return object.Revision
}
