package guard

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/wire"
)

func (a *Admission) sight(revision consistency.Revision, source rules.Source) rules.Sight {
	return rules.Sight{Revision: revision, Source: source, Arrived: a.arrived, HighWater: a.highWater}
}

// records reports whether the inventory may take what the request shows.
func (a *Admission) records() bool {
	route := a.route()
	return route.Records() && route.Since() <= a.generation && !a.tainted.Load()
}

// showing notes a revision that the client is shown, and returns its route unless that is of a later epoch.
func (a *Admission) showing(revision consistency.Revision) (route rules.Route, ok bool) {
	if route = a.route(); route.Home == nil && revision != 0 {
		a.g.do(func(m *rules.Machine) { m.Meet(a.ref.Resource) })
		route = a.route()
	}
	if ok = revision != 0 && route.Home != nil && route.Since() <= a.generation; ok {
		route.Home.Traffic.Show(revision)
	}
	return route, ok
}

// SawRevision records a revision that the client is given: that of a list, or of an object on its own.
func (a *Admission) SawRevision(revision consistency.Revision, source rules.Source) {
	if uint64(revision) == a.from.Load() {
		return // A bookmark may repeat the client's own revision.
	}
	route, ok := a.showing(revision)
	switch a.give(route, revision); {
	case !ok || !a.records():
	case a.sight(revision, source).ContradictsHighWater():
		a.suspect(ledger.Key{Resource: a.ref.Resource})
	default:
		a.g.inventory.Raise(a.ref, revision, time.Now(), a.records)
	}
}

// SawObject records an object of a get, a list or a write.
func (a *Admission) SawObject(meta wire.Meta, source rules.Source) {
	a.sawObject(meta, source, ledger.Live)
}

// SawEvent records the object of a watch event.
func (a *Admission) SawEvent(event wire.Event) {
	switch event.Type {
	case watch.Added, watch.Modified:
		a.sawObject(event.Meta, rules.Committed, ledger.Live)
	case watch.Deleted:
		a.sawObject(event.Meta, rules.Committed, ledger.Deleted)
	case watch.Bookmark, watch.Error:
	}
}

func (a *Admission) sawObject(meta wire.Meta, source rules.Source, state ledger.State) {
	revision, _ := consistency.ParseRevision(meta.ResourceVersion)
	object := ledger.Object{Ref: a.ref, Sighting: consistency.Sighting{UID: meta.UID, Revision: revision}, State: state}
	object.Namespace, object.Name = meta.Namespace, meta.Name
	sight, tooLong := a.sight(revision, source), len(meta.Namespace)+len(meta.Name)+len(meta.UID) > inventory.MaxIdentity
	switch _, ok := a.showing(revision); {
	case !ok || !a.records():
	case source == rules.Created && sight.ContradictsHighWater():
		a.g.do(func(m *rules.Machine) { m.Doubt(a.ref.Resource) })
		a.suspect(ledger.Key{Resource: a.ref.Resource})
	case rules.IsEvents(a.ref.Resource) || tooLong || !addressable(meta) || a.g.rules.AlwaysRead(object.Key):
		if a.g.inventory.Raise(a.ref, revision, time.Now(), a.records); tooLong {
			a.unrecorded()
		}
	default:
		var contradicts bool
		a.g.inventory.Put(object, time.Now(), func(known inventory.Record) bool {
			contradicts = sight.Contradicts(known)
			return sight.Replaces(known) && a.records()
		})
		if contradicts {
			a.suspect(object.Key)
		}
	}
}

// addressable reports whether a check can get the object again. An aggregated API could send a name that leads a
// check, with pawl's credential, to another path.
func addressable(meta wire.Meta) bool {
	return meta.Name != "" && meta.UID != "" && len(content.IsPathSegmentName(meta.Name))+len(content.IsPathSegmentName(meta.Namespace)) == 0
}

// SawDelete records that a delete of the object that the request names was accepted.
func (a *Admission) SawDelete() {
	switch known := a.g.inventory.Find(a.ref.Key); {
	case !a.records():
	case known.Name == "" || known.State == ledger.Missing:
		a.unrecorded() // A restore may bring it back, and no survey would find it.
	case known.State == ledger.Live && known.Seen.Before(a.arrived):
		deleting := known.Object
		deleting.State = ledger.Deleting
		a.g.inventory.Put(deleting, time.Now(), func(now inventory.Record) bool { return now == known && a.records() })
	}
}

func (a *Admission) unrecorded() {
	if home := a.route().Home; home != nil && !rules.Exempt(a.ref.Resource) && !slices.Contains(home.Unrecorded, a.ref.Resource) {
		a.g.do(func(m *rules.Machine) { m.Unrecorded(a.ref.Resource) })
	}
}

// SawTrouble records an upstream 410 or a storage timeout. The domain is checked before the session is served again.
func (a *Admission) SawTrouble() {
	a.g.do(func(m *rules.Machine) { m.Trouble(a.ref.Resource, a.request.Session) })
}

// WentBack is told of a quorum list that is below its session's floor, and reports whether to refuse it. A floor counts
// for nothing if it came from revisions that the guard would not record.
func (a *Admission) WentBack(ctx context.Context, revision consistency.Revision) (refuse bool) {
	a.SawRevision(revision, rules.Current)
	return a.Confirm(ctx) != nil || revision < a.g.inventory.HighWater(a.ref.Resource).Revision && !a.Tainted()
}

// suspect has an object, or without a name its resource, checked before the answer goes out.
func (a *Admission) suspect(key ledger.Key) {
	home := a.route().Home
	if home == nil {
		return
	}
	c := a.start(rules.Task{Kind: rules.Awaited, Domain: home.Name}, rules.Why{Suspects: []ledger.Key{key}, Link: wrap(a.link.Load())})
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.request.WaitsForSuspect() && !slices.ContainsFunc(a.pending, func(other check) bool { return other.turn == c.turn }) {
		a.pending = append(a.pending, c)
	}
}
