package process

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// maxCollections is how many one process can watch before its view counts as unknown.
	maxCollections = 1024
	// resumeTime is how long an informer takes to replace a watch that has merely timed out.
	resumeTime = 5 * time.Second
)

// A view is the watches of one process. An informer keeps its objects while its watch is down, so a watch that has
// ended stays in the view until the process has plainly given it up.
type view struct {
	collections map[ledger.Collection]*collection
	open        int
	// overflowed is set once a watch could not be recorded.
	overflowed bool
	// hasRead is set by the first list or watch. If that named a revision, the process ran before pawl met it, at joined.
	hasRead bool
	joined  time.Time
}

type collection struct {
	watches []*watch
	// informers is the most watches that were open at once.
	informers int
	// wanted is when a watch of it last ended or a request for it last failed.
	wanted time.Time
	// down counts the watches that were cut off and not yet replaced. They are expected back until downUntil.
	down      int
	downUntil time.Time
}

func (c *collection) appendSent(open []*delivery.Watch) []*delivery.Watch {
	for _, w := range c.watches {
		if w.sent != nil {
			open = append(open, w.sent)
		}
	}
	return open
}

// A watch is one that is open.
type watch struct {
	// epoch counts the fences that had lifted when it was let in.
	epoch uint64
	// opened is set once the client has been sent the state that the watch starts from.
	opened bool
	// sent is nil if pawl cannot read the watch's events.
	sent *delivery.Watch
}

func (v *view) read(namesRevision bool, now time.Time) {
	if !v.hasRead && namesRevision {
		v.joined = now
	}
	v.hasRead = true
}

// begin adds a watch. Without room for a further collection, the view is unknown from then on.
func (v *view) begin(key ledger.Collection, w *watch, room bool) {
	v.open++
	c := v.collections[key]
	if c == nil {
		if !room || len(v.collections) >= maxCollections {
			v.overflowed = true
			return
		}
		c = &collection{}
		v.collections[key] = c
	}
	c.watches = append(c.watches, w)
	c.informers, c.down = max(c.informers, len(c.watches)), max(0, c.down-1)
}

func (v *view) cutOff(key ledger.Collection, failed bool, now time.Time) {
	c, within := v.collections[key], resumeTime
	if c == nil {
		return
	}
	if now.After(c.downUntil) {
		c.down = 0
	}
	if failed {
		within = backOff
	}
	c.down, c.downUntil = c.down+1, later(c.downUntil, now.Add(within))
}

func (v *view) end(key ledger.Collection, w *watch, now time.Time) {
	v.open--
	if c := v.collections[key]; c != nil {
		c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w })
		c.wanted = now
	}
}

func (v *view) failed(key ledger.Collection, now time.Time) {
	c := v.collections[key]
	if c == nil {
		return
	}
	if c.wanted = now; now.Before(c.downUntil) {
		c.downUntil = now.Add(backOff)
	}
}

// prune forgets the watches that the process has given up. Call it only when the process has just opened one: in an
// outage, silence means nothing.
func (v *view) prune(now time.Time) {
	for key, c := range v.collections {
		if now.Sub(c.wanted) < askAgain {
			continue
		}
		if c.informers = len(c.watches); c.informers == 0 {
			delete(v.collections, key)
		}
	}
}

// count returns how many open watches of a collection have opened in an epoch or later, and how many have not.
func (v *view) count(key ledger.Collection, epoch uint64) (current, other int) {
	if c := v.collections[key]; c != nil {
		for _, w := range c.watches {
			if w.opened && w.epoch >= epoch {
				current++
			}
		}
		other = len(c.watches) - current
	}
	return current, other
}

// held returns the watches of some resources, and whether there may be more.
func (v *view) held(covers Match, now time.Time) (watches []ledger.OldWatch, unknown bool) {
	for key, c := range v.collections {
		if covers(groupResource(key.Resource)) {
			watches = append(watches, ledger.OldWatch{Collection: key, Count: c.informers})
		}
	}
	slices.SortFunc(watches, func(a, b ledger.OldWatch) int {
		return cmp.Or(cmp.Compare(a.Resource.String(), b.Resource.String()), cmp.Compare(a.Namespace, b.Namespace))
	})
	return watches, v.overflowed || now.Sub(v.joined) < backOff
}

func groupResource(r ledger.Resource) schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}
