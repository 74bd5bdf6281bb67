// Package rules decides everything about rollbacks: when to check, what to read, what is evidence, what is held or
// fenced, and which apiserver is poisoned. It has no I/O, clock, lock or goroutine. An input and the time go in, and
// reads to make and an Output come out.
//
//	domain.go, gate.go           a domain's states, and what requests see of them
//	hold.go                      when a request waits for a check
//	check.go, walk.go, lists.go  what a check reads
//	broken.go, partly.go         what it does when one resource, or pawl's own credential, gets no answer
//	task.go, budget.go           what runs in the background, and how much of it
//	incident.go, late.go         what opens an incident, and what only looks like it
//	backend.go, apart.go         which domain a resource is in
//	journal.go                   the incidents, and the epochs that follow them
//	poison.go, compare.go        when an apiserver is poisoned, and the reads that show it
//	links.go                     which requests a link may carry
//
// The scripts in testdata show each rule at work.
package rules

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A World tells the rules how storage can be reached. It answers from memory.
type World interface {
	// Ready lists the upstreams that are healthy.
	Ready() []string
	// Shared reports whether there is one address, behind which each link may lead to another apiserver.
	Shared() bool
	// Rights returns, for any resource, the namespaces in which some credential may be tried. "" stands for all.
	Rights(at Target, verb Verb, as As) func(ledger.Resource) map[string]bool
	// Borrows reports whether a link takes only its callers' credentials.
	Borrows(Link) bool
}

// Config configures a Machine.
type Config struct {
	World     World
	Inventory *inventory.Inventory
	Policy    Policy
	// Heartbeat is zero if there is none.
	Heartbeat ledger.Ref
}

// A Machine is the state of every domain. They are together because groups may share the core's storage.
type Machine struct {
	Config
	now          time.Time // of the input in hand
	gates        Gates     // points into the domains
	domains      map[string]*domain
	core, events *domain
	incidents    []ledger.Incident // by id

	cluster   consistency.Sighting // of kube-system
	heartbeat ledger.Object        // its last acknowledged write
	faults    map[ledger.Resource]fault
	placings  map[ledger.Resource]placing
	// latency is what a get took that was made to see whether storage answers.
	latency time.Duration

	runs   map[Task]*run
	credit int // what is left of the Budget, or owed

	passed, failed uint64 // checks

	published Gates
	changed   map[string]bool // domains, since then
	output    Output
}

// An Output is what must follow from the inputs since the last one, in this order.
type Output struct {
	// Epochs have begun. Floors and caches must be forgotten before requests see the Gates, and records after.
	Epochs []Epoch
	// Gates is nil if none has changed.
	Gates *Gates
	// Fences have gone up.
	Fences []Fence
	// Accounts is set if an incident or its fence has changed. Amended are the incidents to store.
	Accounts bool
	Amended  []IncidentKey
	// Retire are links that should take no new work.
	Retire []Link
	// Warnings are for the log.
	Warnings []Warning
}

// A Warning is a line for the log.
type Warning struct {
	Message string
	Attrs   []slog.Attr
}

// New returns a Machine that knows what a ledger stored. Storage may have changed since, so those domains are Suspect.
func New(now time.Time, config Config, stored ledger.Summary) *Machine {
	m := &Machine{
		Config: config, now: now, cluster: stored.Cluster, domains: map[string]*domain{}, changed: map[string]bool{},
		gates: Gates{byName: map[string]*Gate{}, apart: map[ledger.Resource]string{}}, published: Gates{byName: map[string]*Gate{}},
		faults: map[ledger.Resource]fault{}, placings: map[ledger.Resource]placing{},
	}
	m.core, m.events = m.domain(ledger.CoreDomain), m.domain(ledger.EventsDomain)
	for name, record := range stored.Domains {
		m.domain(name).Domain = record
	}
	if stored.Heartbeat.Ref == config.Heartbeat {
		m.heartbeat = stored.Heartbeat
	}
	if m.heartbeat.Exists() {
		m.beating().Traffic.Show(m.heartbeat.Revision)
		m.suspect(m.beating())
	}
	if m.cluster.Exists() {
		m.suspect(m.core)
	}
	for _, highWater := range stored.HighWaters {
		if home := m.home(highWater.Resource); home != nil {
			home.Traffic.Show(highWater.Revision)
			m.suspect(home)
		}
	}
	return m
}

// At sets the time of the inputs that follow.
func (m *Machine) At(now time.Time) *Machine {
	m.now = now
	return m
}

// Output returns what has followed since the last call.
func (m *Machine) Output() Output {
	output := m.output
	if m.output = (Output{}); len(m.changed) == 0 {
		return output
	}
	gates := Gates{Generation: m.gates.Generation, byName: maps.Clone(m.published.byName), apart: maps.Clone(m.gates.apart)}
	for name := range m.changed {
		if delete(gates.byName, name); m.domains[name] != nil {
			gates.byName[name] = new(m.domains[name].Gate)
		}
	}
	clear(m.changed)
	m.published, output.Gates = gates, &gates
	return output
}

// Summary is what the ledger must keep, apart from the inventory.
func (m *Machine) Summary() ledger.Summary {
	summary := ledger.Summary{Domains: map[string]ledger.Domain{}, Cluster: m.cluster, Heartbeat: m.heartbeat}
	for name, d := range m.domains {
		summary.Domains[name] = d.Domain
	}
	return summary
}

func (m *Machine) warn(message string, attrs ...slog.Attr) {
	m.output.Warnings = append(m.output.Warnings, Warning{message, attrs})
}

// sorted returns the domains by name, so that the same inputs always give the same reads.
func (m *Machine) sorted() (domains []*domain) {
	for _, name := range slices.Sorted(maps.Keys(m.domains)) {
		domains = append(domains, m.domains[name])
	}
	return domains
}

// resourcesOf returns the resources on record in a domain, in order.
func (m *Machine) resourcesOf(d *domain) []ledger.Resource {
	all := slices.SortedFunc(m.Inventory.Resources(), ledger.Resource.Compare)
	return slices.DeleteFunc(all, func(r ledger.Resource) bool { return m.home(r) != d })
}
