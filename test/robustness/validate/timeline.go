package validate

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// A timeline is an era, indexed.
type timeline struct {
	*history.Era
	all        changes
	byResource map[string]changes
	byKey      map[key]changes
	names      map[string][]string // of each resource, sorted
	deletions  map[string]changes  // by UID
}

type key struct{ resource, name string }

// A change was committed between earliest and latest.
type change struct {
	*history.Change
	earliest, latest history.Time
	// previous is the version that it replaced, or nil.
	previous *change
}

func (c *change) String() string {
	what := "write"
	if c.Deleted {
		what = "deletion"
	}
	return fmt.Sprintf("the %s of %s, committed by %s", what, c.Object, c.latest)
}

// changes are in revision order.
type changes []*change

func (cs changes) after(revision int64) changes {
	return cs[sort.Search(len(cs), func(i int) bool { return cs[i].Revision > revision }):]
}

// at returns the version that one object's changes leave at a revision, or nil.
func (cs changes) at(revision int64) *change {
	if i := len(cs) - len(cs.after(revision)) - 1; i >= 0 && !cs[i].Deleted {
		return cs[i]
	}
	return nil
}

func newTimeline(h *history.History, era int) *timeline {
	t := &timeline{
		Era: &h.Eras[era], byResource: map[string]changes{}, byKey: map[key]changes{},
		names: map[string][]string{}, deletions: map[string]changes{},
	}
	for i := range t.Changes {
		c := &change{Change: &t.Changes[i], latest: t.Changes[i].Seen}
		k := key{c.Resource, c.Name}
		if c.previous = t.byKey[k].at(c.Revision); t.byKey[k] == nil {
			t.names[c.Resource] = append(t.names[c.Resource], c.Name)
			slices.Sort(t.names[c.Resource])
		}
		t.all, t.byResource[c.Resource], t.byKey[k] = append(t.all, c), append(t.byResource[c.Resource], c), append(t.byKey[k], c)
		if c.Deleted {
			t.deletions[c.UID] = append(t.deletions[c.UID], c)
		}
	}
	t.narrow(h.Operations)
	return t
}

// narrow bounds each commit's time by the request that made it, and by its neighbours.
func (t *timeline) narrow(operations []history.Operation) {
	for i := range operations {
		// A restore can bring back an object, so that one UID is deleted in two eras.
		if op := &operations[i]; op.Call >= t.Began && op.Return < t.Ended {
			if c := t.madeBy(op); c != nil {
				c.earliest, c.latest = op.Call, min(c.latest, op.Return)
			}
		}
	}
	for i := 1; i < len(t.all); i++ {
		t.all[i].earliest = max(t.all[i].earliest, t.all[i-1].earliest)
	}
	for i := len(t.all) - 2; i >= 0; i-- {
		t.all[i].latest = min(t.all[i].latest, t.all[i+1].latest)
	}
}

// madeBy returns the change that an acknowledged write says it made, or nil.
func (t *timeline) madeBy(op *history.Operation) *change {
	switch {
	case op.IsRead(), !op.Succeeded():
		return nil
	case op.Verb == history.Delete:
		return t.deletedBy(op)
	case len(op.Objects) == 1 && op.Objects[0].Write == op.Write:
		return t.find(op.Resource, op.Objects[0])
	default:
		return nil
	}
}

// deletedBy returns the deletion that a delete made, or nil. A write straight to a poisoned apiserver can bring a UID
// back, so that it is deleted twice in one era.
func (t *timeline) deletedBy(op *history.Operation) *change {
	all := t.deletions[op.UID]
	if len(all) == 0 {
		return nil
	}
	// The watch of etcd cannot see a commit before its request.
	if i := slices.IndexFunc(all, func(c *change) bool { return c.Seen >= op.Call }); i >= 0 {
		return all[i]
	}
	return all[len(all)-1]
}

// find returns the change that wrote a version, or nil.
func (t *timeline) find(resource string, version history.Object) *change {
	if c := t.byKey[key{resource, version.Name}].at(version.Revision); c != nil && c.Object == version {
		return c
	}
	return nil
}

// state returns the objects of a scope at a revision, by name.
func (t *timeline) state(scope history.Scope, revision int64) (objects []history.Object) {
	for _, name := range t.names[scope.Resource] {
		if c := t.byKey[key{scope.Resource, name}].at(revision); c != nil && scope.Holds(c.Object) {
			objects = append(objects, c.Object)
		}
	}
	return objects
}

// committedBefore returns a revision that storage had certainly reached at some time.
func (t *timeline) committedBefore(at history.Time) int64 {
	if i := sort.Search(len(t.all), func(i int) bool { return t.all[i].latest >= at }); i > 0 {
		return t.all[i-1].Revision
	}
	return 0
}

// event returns what a watch of a scope is told of the change, if anything.
func (c *change) event(scope history.Scope) (event history.Event, ok bool) {
	was, is := c.previous != nil && scope.Holds(c.previous.Object), !c.Deleted && scope.Holds(c.Object)
	switch {
	case was && is:
		return history.Event{Type: history.Modified, Object: c.Object}, true
	case was:
		event = history.Event{Type: history.Deleted, Object: c.previous.Object}
		event.Revision = c.Revision
		return event, true
	default:
		return history.Event{Type: history.Added, Object: c.Object}, is
	}
}

// missed returns a change up to a revision that a successful read does not show, or nil.
func (op operation) missed(upTo int64) *change {
	candidates := op.in.byResource[op.Resource].after(op.Revision)
	if op.Verb == history.Get {
		versions := op.in.byKey[key{op.Resource, op.Name}]
		if len(op.Objects) == 0 {
			if _, ok := op.absentFrom(upTo); ok {
				return nil
			}
			return versions.at(upTo)
		}
		candidates = versions.after(op.Objects[0].Revision)
	}
	for _, c := range candidates {
		if c.Revision > upTo {
			break
		}
		if _, ok := c.event(op.Scope); ok {
			return c
		}
	}
	return nil
}

// absentFrom returns the first revision, from the given one on, at which a get could have found nothing.
func (op operation) absentFrom(revision int64) (int64, bool) {
	versions := op.in.byKey[key{op.Resource, op.Name}]
	if versions.at(revision) == nil {
		return revision, true
	}
	for _, c := range versions.after(revision) {
		if c.Deleted {
			return c.Revision, c.earliest <= op.Return
		}
	}
	return 0, false
}

func byName(objects []history.Object) []history.Object {
	return slices.SortedFunc(slices.Values(objects), func(a, b history.Object) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Revision, b.Revision))
	})
}
