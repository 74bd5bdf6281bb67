package guard

import (
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// localBackend is the Backend of a group that kube-apiserver serves itself. Its resources belong to the core domain.
const localBackend = "local"

var (
	leases     = ledger.Resource{Group: "coordination.k8s.io", Name: "leases"}
	namespaces = ledger.Resource{Name: "namespaces"}
	kubeSystem = ledger.Ref{Key: ledger.Key{Resource: namespaces, Name: "kube-system"}, Version: "v1"}
)

// BuiltIn reports whether a group is compiled into kube-apiserver. One that is newer than this list is found by its APIService.
func BuiltIn(group string) bool {
	switch group {
	case "", "apps", "autoscaling", "batch", "extensions", "policy":
		return true
	}
	name, ok := strings.CutSuffix(group, ".k8s.io")
	switch name {
	case "admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery", "events",
		"flowcontrol.apiserver", "internal.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling",
		"storage", "storagemigration":
		return ok
	}
	return false
}

func isEvents(r ledger.Resource) bool {
	return r.Name == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// passesFences reports whether requests for a resource neither wait for checks nor stop at a fence.
func passesFences(r ledger.Resource) bool { return r == leases || isEvents(r) }

// A domain is a set of resources that share storage.
type domain struct {
	ledger.Domain
	name string

	// open is the id of the open incident, or 0.
	open uint64
	// inquiry ends when this replica has surveyed the latest incident.
	inquiry *flight
	// history is the latest incidents, newest first, with the objects that show a poisoned upstream.
	history []lostHistory
	// servedPoison is set once a client may have been given the lost history in this epoch.
	servedPoison bool
	// unprotected says why nothing is recorded or checked, if that is so.
	unprotected string
	// unsettled counts the latest background checks whose lists were not all answered.
	unsettled int
	// shown is the highest revision that any client was given in this epoch, from whatever upstream.
	shown consistency.Revision

	since    time.Time // the start of the epoch, or zero if it began before this process
	passed   time.Time // when the latest check that passed began
	lastGood time.Time // the same, but zero until a check has passed
	doubted  time.Time // the latest reason for a check before anything more is served
	cleared  time.Time // when the latest thorough check that passed began
	retest   time.Time // earlier tests for poison no longer count
	placed   time.Time // the latest look at the group's APIService
	used     time.Time

	queue      queue
	patrolling *flight
}

func (d *domain) doubtful() bool { return !d.cleared.After(d.doubted) }

// domain returns the domain of that name, which it makes if need be. The caller holds g.mu.
func (g *Guard) domain(name string) *domain {
	d := g.domains[name]
	if d == nil {
		now := time.Now()
		d = &domain{name: name, passed: now, used: now, cleared: now}
		g.domains[name] = d
	}
	return d
}

// A scope is the domains whose incidents and epochs apply to a resource.
type scope struct {
	domains [2]*domain
	count   int
	// home holds the resource's records. It is nil for a group in which nothing has been seen.
	home *domain
}

func (s scope) all() []*domain { return s.domains[:s.count] }

// scope places a resource. The caller holds g.mu.
func (g *Guard) scope(r ledger.Resource) scope {
	if isEvents(r) {
		return scope{[2]*domain{g.events, g.core}, 2, g.events}
	}
	if BuiltIn(r.Group) {
		return scope{[2]*domain{g.core}, 1, g.core}
	}
	switch own := g.domains[domainName(r.Group)]; {
	case own == nil:
		return scope{[2]*domain{g.core}, 1, nil}
	case own.Backend == localBackend:
		return scope{[2]*domain{g.core}, 1, g.core}
	case own.Backend == "":
		// It may well be a custom resource's, and so lose whatever the core loses.
		return scope{[2]*domain{own, g.core}, 2, own}
	default:
		return scope{[2]*domain{own}, 1, own}
	}
}

// domainName names a group's own domain. An aggregated group may be called anything, even "core".
func domainName(group string) string {
	if group == ledger.CoreDomain || group == ledger.EventsDomain {
		return group + "."
	}
	return group
}

// fence returns the id of an incident that is open in the scope, or 0.
func (s scope) fence() uint64 {
	for _, d := range s.all() {
		if d.open != 0 {
			return d.open
		}
	}
	return 0
}

// renewedAfter reports whether an epoch has begun in the scope since t.
func (s scope) renewedAfter(t time.Time) bool {
	for _, d := range s.all() {
		if d.since.After(t) {
			return true
		}
	}
	return false
}

func (s scope) boundary() (boundary consistency.Revision) {
	for _, d := range s.all() {
		boundary = max(boundary, d.Boundary)
	}
	return boundary
}

// follows reports whether d shares the core's incidents and epochs. The caller holds g.mu.
func (g *Guard) follows(d *domain) bool { return d.Backend == "" || d.Backend == localBackend }

// covers returns the resources that an epoch of d applies to, as a function that needs no lock. The caller holds g.mu.
func (g *Guard) covers(d *domain) Match {
	switch d {
	case g.events:
		return func(r schema.GroupResource) bool { return isEvents(resourceOf(r)) }
	case g.core:
		apart := maps.Clone(g.domains)
		maps.DeleteFunc(apart, func(_ string, other *domain) bool { return g.follows(other) })
		return func(r schema.GroupResource) bool { return apart[domainName(r.Group)] == nil }
	default:
		return func(r schema.GroupResource) bool { return domainName(r.Group) == d.name }
	}
}

func resourceOf(r schema.GroupResource) ledger.Resource {
	return ledger.Resource{Group: r.Group, Name: r.Resource}
}

func groupResource(r ledger.Resource) schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}
