package rules

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// Interval is the pace of Tick and of the heartbeat.
	Interval = time.Second
	// idleAfter is how long a domain other than the core is checked after its last request.
	idleAfter   = time.Minute
	maxSuspects = 16
)

// A Kind is what a task is for.
type Kind int

// The kinds.
const (
	// Awaited is a check that requests wait for.
	Awaited Kind = iota
	// AfterTrouble is a check that only troubled sessions wait for.
	AfterTrouble
	// Background is a check that nobody waits for.
	Background
	// PoisonTest finds an apiserver's Condition.
	PoisonTest
)

// A Task is something to find out. Equal tasks run one at a time, and all who ask meanwhile share the next.
type Task struct {
	Kind   Kind
	Domain string
	At     Target
}

// Why is what those who asked for a task have seen.
type Why struct {
	// Suspects are objects and, without a name, resources, of which an answer contradicted the records.
	Suspects []ledger.Key
	// Link gave that answer, or is the one that needs the task.
	Link Link
}

// Add adds another's reasons.
func (w *Why) Add(other Why) {
	w.Link = cmp.Or(other.Link, w.Link)
	for _, key := range other.Suspects {
		if (len(w.Suspects) < maxSuspects || key.Name == "") && !slices.Contains(w.Suspects, key) {
			w.Suspects = append(w.Suspects, key)
		}
	}
}

// Start begins a task.
func (m *Machine) Start(task Task, why Why) *Job {
	j, d := &Job{done: func(error) {}}, m.domain(task.Domain)
	j.root = j
	switch {
	case task.Kind == PoisonTest:
		m.testForPoison(j, d, task.At, why.Link)
	case task.At != Target{}:
		m.checkApiserver(j, d, task, why.Link)
	case task.Kind == Background && d != m.core:
		m.locate(j, d)
		j.then(func() {
			if d.Backend != LocalBackend {
				m.check(j, d, task, why)
			}
		})
	default:
		m.check(j, d, task, why)
	}
	j.advance()
	return j
}

// Use is how the open requests use a resource.
type Use int

// The uses.
const (
	Requested Use = iota + 1
	WatchedInPart
	Watched
)

// Tick is the input of each Interval. It returns the background tasks, of which any that still runs may be left out.
func (m *Machine) Tick(open map[ledger.Resource]Use) (tasks []Task) {
	m.prune()
	m.noteUse(open)
	for _, d := range m.sorted() {
		switch {
		case d == m.events, d.Backend == LocalBackend && m.now.Sub(d.located) < locateInterval:
		case d != m.core && m.now.Sub(d.used) > idleAfter:
			m.suspect(d) // Nothing looks after it, so it is checked before it is next served.
		default:
			tasks = append(append(tasks, Task{Kind: Background, Domain: d.Name}), m.apiserverTasks(d)...)
		}
	}
	return tasks
}

func (m *Machine) noteUse(open map[ledger.Resource]Use) {
	for _, d := range m.domains {
		if d.watching = (ledger.Watches{}); d.Traffic.TakeUse() {
			d.used = m.now
		}
	}
	for _, resource := range slices.SortedFunc(maps.Keys(open), ledger.Resource.Compare) {
		route := m.gates.Of(resource)
		for _, gate := range route.Gates() {
			d := m.domains[gate.Name]
			switch d.used = m.now; {
			case m.Inventory.HighWater(resource).Revision == 0: // Clients can make up any number of names.
			case open[resource] == Watched:
				d.watching.Whole = append(d.watching.Whole, resource)
			case open[resource] == WatchedInPart:
				d.watching.Partial = append(d.watching.Partial, resource)
			}
		}
	}
}

// prune forgets closed links, and the resources and groups of which nothing is left.
func (m *Machine) prune() {
	maps.DeleteFunc(m.faults, func(name ledger.Resource, _ fault) bool { return m.Inventory.HighWater(name).Resource != name })
	recorded := map[string]bool{ledger.CoreDomain: true, ledger.EventsDomain: true}
	for name := range m.Inventory.Resources() {
		recorded[domainName(name.Group)] = true
	}
	for name, d := range m.domains {
		d.apiservers = slices.DeleteFunc(d.apiservers, func(s *apiserver) bool { return s.Link != nil && s.Link.Closed() })
		if len(m.domains) > inventory.MaxResources && !recorded[name] && !d.HasLost() {
			delete(m.domains, name)
			delete(m.gates.byName, name)
			m.changed[name] = true
		}
	}
}
