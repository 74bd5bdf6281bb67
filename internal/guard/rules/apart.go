package rules

import (
	"log/slog"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A built-in resource may have an etcd of its own. It counts as the core's until its quorum lists keep falling outside
// the revisions of two lists of namespaces round them. It then has a domain, and so a fence, of its own.
const (
	// ApartBackend is the backend of such a domain.
	ApartBackend = "an etcd of its own"
	// placeInterval is how often a resource is tested, and placeRetry how soon after a test that showed nothing.
	placeInterval, placeRetry = 10 * time.Minute, 10 * time.Second
	// strikes is how many tests in a row move a resource.
	strikes = 3
)

// A placing is the state of one resource's tests.
type placing struct {
	due time.Time
	// against counts the latest tests that spoke against its present domain, and highest is the last one's revision.
	against int
	highest consistency.Revision
}

// nextToPlace returns the collection whose test is most overdue.
func (m *Machine) nextToPlace() (next ledger.Ref, ok bool) {
	if m.core.State != Healthy || m.isLate(m.core) {
		return next, false
	}
	var refs []ledger.Ref
	if m.heartbeat.Exists() {
		refs = append(refs, m.Heartbeat) // By name, which is all that pawl may be allowed to list.
	}
	for _, resource := range slices.SortedFunc(m.Inventory.Resources(), ledger.Resource.Compare) {
		refs = append(refs, m.Inventory.HighWater(resource).Ref)
	}
	for _, ref := range refs {
		due := m.placings[ref.Resource].due
		if m.mayMove(ref.Resource) && due.Before(m.now) && (!ok || m.goesBefore(ref.Resource, next.Resource)) {
			next, ok = ref, true
		}
	}
	return next, ok
}

func (m *Machine) goesBefore(a, b ledger.Resource) bool {
	return m.placings[a].against > m.placings[b].against
}

// mayMove leaves a resource where apiservers are tested for its lost objects.
func (m *Machine) mayMove(resource ledger.Resource) bool {
	if !BuiltIn(resource.Group) || IsEvents(resource) || resource == KubeSystem.Resource {
		return false
	}
	home := m.home(resource)
	return home.State < Contradicted && !slices.ContainsFunc(home.lost, func(h lostHistory) bool {
		return slices.ContainsFunc(h.samples, func(l ledger.Loss) bool { return l.Object.Resource == resource })
	})
}

// testApart lists namespaces, a resource and namespaces again, on one apiserver.
func (m *Machine) testApart(j *Job) {
	ref, ok := m.nextToPlace()
	if !ok {
		return
	}
	before, generation := m.placings[ref.Resource], m.gates.Generation
	m.placings[ref.Resource] = placing{due: m.now.Add(placeInterval)}
	var listed []consistency.Revision
	var next func(Target)
	next = func(at Target) {
		of := []ledger.Ref{KubeSystem, ref, KubeSystem}[len(listed)]
		j.read(Read{Verb: List, Ref: of, At: at, Screen: m.home(of.Resource).Name}, func(got Answer) {
			switch listed = append(listed, got.Listed); {
			case got.Outcome >= Failed || generation != m.gates.Generation:
				m.placings[ref.Resource] = placing{due: m.now.Add(placeRetry)}
			case got.Listed == 0:
			case len(listed) < 3:
				next(m.TargetOf(got.Link))
			case listed[0] <= listed[2] && m.core.State == Healthy && m.mayMove(ref.Resource):
				m.place(ref.Resource, before, listed[1] < listed[0] || listed[1] > listed[2], slices.Max(listed))
			}
		})
	}
	next(Target{})
}

// place takes the result of one test.
func (m *Machine) place(resource ledger.Resource, p placing, outside bool, highest consistency.Revision) {
	from := m.home(resource)
	// Watch caches that a restore has left ahead of storage differ too, but they stand still. The heartbeat rules that out.
	trusted := !outside || highest > p.highest || resource == m.Heartbeat.Resource && !m.core.HasLost()
	switch {
	case outside == (from != m.core):
	case !trusted:
		p.due = m.now.Add(placeRetry)
		m.placings[resource] = p
	case p.against+1 < strikes:
		m.placings[resource] = placing{against: p.against + 1, highest: highest}
	default:
		m.moveApart(resource, outside)
	}
}

// moveApart takes a resource out of the core, or back into it. Its records stand.
func (m *Machine) moveApart(resource ledger.Resource, apart bool) {
	own := m.domain(ledger.ApartDomain(resource))
	from, to := m.core, own
	if own.Backend = ApartBackend; !apart {
		from, to, own.Backend = own, m.core, LocalBackend
	}
	to.Boundary, to.Since = max(to.Boundary, from.Boundary), max(to.Since, from.Since)
	to.Traffic.Show(m.Inventory.HighWater(resource).Revision)
	if resource == m.Heartbeat.Resource {
		to.Beats, from.Beats = from.Beats, nil
		to.Traffic.Show(m.heartbeat.Revision)
	}
	m.changed[from.Name], m.changed[to.Name] = true, true
	m.warn("a resource has another domain", slog.String("resource", resource.String()), slog.String("domain", to.Name))
}
