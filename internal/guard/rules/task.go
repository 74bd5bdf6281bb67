package rules

import (
	"cmp"
	"maps"
	"slices"
	"strings"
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
	// Narrow is a check of one resource with one caller's credential, and Borrowed one of all that any caller may read.
	Narrow
	Borrowed
	// ApartTest finds whether a resource has an etcd of its own.
	ApartTest
)

// A Task is something to find out. Equal tasks run one at a time, and all who ask meanwhile share the next.
type Task struct {
	Kind   Kind
	Domain string
	At     Target
	As     As
}

// Why is what those who asked for a task have seen.
type Why struct {
	// Suspects are objects and, without a name, resources, of which an answer contradicted the records.
	Suspects []ledger.Key
	// Link gave that answer, or is the one that needs the task.
	Link Link
	// Verb and Ref are a read like that of a request which waits for a Narrow check.
	Verb Verb
	Ref  ledger.Ref
}

// Add adds another's reasons.
func (w *Why) Add(other Why) {
	w.Link, w.Verb, w.Ref = cmp.Or(other.Link, w.Link), other.Verb, other.Ref
	for _, key := range other.Suspects {
		if (len(w.Suspects) < maxSuspects || key.Name == "") && !slices.Contains(w.Suspects, key) {
			w.Suspects = append(w.Suspects, key)
		}
	}
}

// Start begins a task.
func (m *Machine) Start(task Task, why Why) *Job {
	j, d := &Job{done: func(error) {}}, m.domain(task.Domain)
	if j.root = j; m.runs[task] != nil && task.Kind != PoisonTest {
		j.run, m.runs[task].cost = m.runs[task], 0
	}
	switch {
	case task.Kind == ApartTest:
		m.testApart(j)
	case task.As.Callers && task.Kind == PoisonTest:
		m.testAsCallers(j, d, task, why.Link)
	case task.As.Callers:
		m.checkAsCallers(j, d, task, why)
	case task.Kind == PoisonTest:
		m.testForPoison(j, d, task.At, why.Link)
	case task.At != Target{}:
		m.checkApiserver(j, d, task, why.Link)
	case task.Kind == Background && !d.builtIn():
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

// FenceWentUp is an input for each job under way. It ends a check that the fence has made needless, so that the requests
// which wait for it learn of the fence now and not when its slowest read ends.
func (m *Machine) FenceWentUp(task Task, j *Job) {
	if task.Kind != PoisonTest && task.Kind != ApartTest && m.pastWeighing(m.domain(task.Domain)) {
		j.end(nil)
	}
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
		case d == m.events, d.Backend == LocalBackend && strings.Contains(d.Name, ":"):
		case d.Backend == LocalBackend && m.now.Sub(d.located) < locateInterval:
		case d != m.core && d != m.beating() && m.now.Sub(d.used) > idleAfter:
			m.suspect(d) // Nothing looks after it, so it is checked before it is next served.
		default:
			tasks = append(append(tasks, Task{Kind: Background, Domain: d.Name}), m.apiserverTasks(d)...)
			if d.unanswered {
				tasks = append(tasks, Task{Kind: Borrowed, Domain: d.Name, As: As{Callers: true}})
			}
		}
	}
	if _, due := m.nextToPlace(); due {
		tasks = append(tasks, Task{Kind: ApartTest, Domain: m.core.Name})
	}
	return m.afford(tasks)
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
	gone := func(name ledger.Resource) bool {
		return m.Inventory.HighWater(name).Resource != name && name != m.Heartbeat.Resource
	}
	maps.DeleteFunc(m.faults, func(name ledger.Resource, _ fault) bool { return gone(name) })
	maps.DeleteFunc(m.placings, func(name ledger.Resource, _ placing) bool { return gone(name) })
	recorded := map[string]bool{ledger.CoreDomain: true, ledger.EventsDomain: true}
	for name := range m.Inventory.Resources() {
		recorded[domainName(name.Group)] = true
	}
	for _, name := range m.gates.apart {
		recorded[name] = true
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
