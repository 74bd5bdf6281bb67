package rules

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// LocalBackend is the backend of a group that kube-apiserver serves itself. Its resources belong to the core domain.
const LocalBackend = "local"

// Resources and objects that the rules know by name.
var (
	Leases      = ledger.Resource{Group: "coordination.k8s.io", Name: "leases"}
	ConfigMaps  = ledger.Resource{Name: "configmaps"}
	APIServices = ledger.Resource{Group: "apiregistration.k8s.io", Name: "apiservices"}
	KubeSystem  = ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Name: "namespaces"}, Name: "kube-system"}, Version: "v1"}
)

// Match selects resources.
type Match func(ledger.Resource) bool

// ByGroupResource is the Match for client-go's names.
func (m Match) ByGroupResource(r schema.GroupResource) bool { return m(ledger.ResourceOf(r)) }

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

// IsEvents reports whether a resource is Events, in either of their groups.
func IsEvents(r ledger.Resource) bool {
	return r.Name == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// AlwaysRead reports whether an object is one that checks read for pawl's own sake, and that is not in the inventory.
func (c *Config) AlwaysRead(key ledger.Key) bool {
	return key == KubeSystem.Key || key.Name != "" && key == c.Heartbeat.Key
}

// A Gate is what requests must know of a domain. Those in an Output never change, so reading them takes no lock.
type Gate struct {
	ledger.Domain
	Name  string
	State State
	// Incident is the id of the one that keeps it Fenced.
	Incident uint64
	// Since is the Generation in which its epoch began.
	Since   uint64
	Traffic *inventory.Traffic

	troubled map[string]uint64 // sessions, with the number of their latest doubt
	lost     []lostHistory     // of the latest incidents, newest first
}

// followsCore reports whether the domain shares the core's incidents and epochs, for all that pawl knows.
func (g *Gate) followsCore() bool { return g.Backend == "" || g.Backend == LocalBackend }

// builtIn reports whether the domain is known to be kube-apiserver's own storage.
func (g *Gate) builtIn() bool { return g.Name == ledger.CoreDomain || g.Backend == ApartBackend }

// HasLost reports whether the domain has had an incident, so that an apiserver may be poisoned.
func (g *Gate) HasLost() bool { return len(g.lost) > 0 }

// Gates are the gates of all domains at one moment.
type Gates struct {
	// Generation counts the epochs that have begun in this process, in any domain.
	Generation uint64
	byName     map[string]*Gate
	apart      map[ledger.Resource]string // the built-in resources that have had a domain of their own
}

// Named returns a domain's gate, or nil.
func (g *Gates) Named(name string) *Gate { return g.byName[name] }

// Screens returns the domains in which an apiserver's poison may spoil a read of one domain.
func (g *Gates) Screens(name string) (domains []string) {
	own := g.byName[name]
	if own != nil && own.HasLost() {
		domains = append(domains, name)
	}
	if own != nil && name != ledger.CoreDomain && name != ledger.EventsDomain && own.followsCore() && g.byName[ledger.CoreDomain].HasLost() {
		domains = append(domains, ledger.CoreDomain)
	}
	return domains
}

// A Route is the domains whose incidents and epochs apply to a resource.
type Route struct {
	// Home holds the resource's records. It is nil for a group in which nothing has been seen.
	Home  *Gate
	gates [2]*Gate
	count int
}

// Of returns a resource's route.
func (g *Gates) Of(r ledger.Resource) Route {
	core := g.byName[ledger.CoreDomain]
	own := core
	if IsEvents(r) {
		own = g.byName[ledger.EventsDomain]
	} else if !BuiltIn(r.Group) {
		own = g.byName[domainName(r.Group)]
	} else if name, ok := g.apart[r]; ok {
		own = g.byName[name]
	}
	switch {
	case own == nil:
		return Route{nil, [2]*Gate{core}, 1}
	case own == core, own.Backend == LocalBackend:
		return Route{core, [2]*Gate{core}, 1}
	case own.Backend == "":
		// It may well be in the core's storage, and so lose whatever the core loses.
		return Route{own, [2]*Gate{own, core}, 2}
	default:
		return Route{own, [2]*Gate{own}, 1}
	}
}

// domainName names a group's own domain. An aggregated group may be called anything, even "core".
func domainName(group string) string {
	if group == ledger.CoreDomain || group == ledger.EventsDomain || strings.Contains(group, ":") {
		return strings.ReplaceAll(group, ":", "") + "."
	}
	return group
}

// Gates returns the route's gates.
func (r *Route) Gates() []*Gate { return r.gates[:r.count] }

func (r Route) last() *Gate { return r.gates[r.count-1] }

// Fence returns the id of an incident that is open on the route, or 0.
func (r Route) Fence() uint64 { return cmp.Or(r.gates[0].Incident, r.last().Incident) }

// Since returns the Generation in which the latest epoch on the route began.
func (r Route) Since() uint64 { return max(r.gates[0].Since, r.last().Since) }

// Boundary returns the highest revision of any earlier epoch.
func (r Route) Boundary() consistency.Revision { return max(r.gates[0].Boundary, r.last().Boundary) }

// Records reports whether observations are recorded. Behind a fence the records stand still, for the survey.
func (r Route) Records() bool {
	return r.Home != nil && r.Home.State <= Suspect && (r.Fence() == 0 || r.Home.Name == ledger.EventsDomain)
}

// WasLost reports whether a revision is the last that some lost object of the resource had.
func (r Route) WasLost(resource ledger.Resource, revision consistency.Revision) bool {
	has := func(h lostHistory) bool { return h.revisions[lostRevision{resource, revision}] }
	return slices.ContainsFunc(r.gates[0].lost, has) || slices.ContainsFunc(r.last().lost, has)
}

// Resources returns the resources that a domain's incidents and epochs apply to, as they are now.
func (m *Machine) Resources(name string) Match {
	switch resource, own := ledger.ApartResource(name); {
	case own: // A group alone stands for any of its resources.
		return func(r ledger.Resource) bool { return r == resource || r == ledger.Resource{Group: resource.Group} }
	case name == ledger.EventsDomain:
		return IsEvents
	case name == ledger.CoreDomain:
		apart := map[string]bool{}
		for name, d := range m.domains {
			apart[name] = !d.followsCore()
		}
		return func(r ledger.Resource) bool { return !apart[domainName(r.Group)] && !apart[ledger.ApartDomain(r)] }
	default:
		return func(r ledger.Resource) bool { return domainName(r.Group) == name }
	}
}
