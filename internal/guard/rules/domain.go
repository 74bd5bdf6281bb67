package rules

import (
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A State is what a domain does with requests.
//
//	Healthy           ─ a reason to doubt ──────────────────────────────▶ Suspect
//	Healthy, Suspect  ─ pawl's own reads get no answer, and a caller's do ▶ PartlyChecked
//	any of these      ─ evidence ───────────────────────────────────────▶ Contradicted
//	any of these      ─ a check of pawl's own that began later passes ──▶ Healthy
//	Contradicted      ─ the evidence stands ────────────────────────────▶ Fenced
//	Contradicted      ─ it does not, as when a list was only late ──────▶ Suspect
//	Contradicted      ─ revisions are not one history ──────────────────▶ Unprotected
//	Fenced            ─ an acknowledgement, and a new epoch ────────────▶ Healthy
//	Unprotected       ─ another backend, and a new epoch ───────────────▶ Healthy
type State int

// The states.
const (
	// Healthy domains are served, and checked in the background.
	Healthy State = iota
	// PartlyChecked domains are served, and checked with their callers' credentials.
	PartlyChecked
	// Suspect domains hold requests until a check that began later has passed.
	Suspect
	// Contradicted domains are Suspect, and no Narrow check will do.
	Contradicted
	// Fenced domains refuse requests until their incident is acknowledged. Their records stand still.
	Fenced
	// Unprotected domains are served, and neither recorded nor checked, until their group has another backend.
	Unprotected
)

func (s State) String() string {
	return [...]string{"healthy", "partly checked", "suspect", "contradicted", "fenced", "unprotected"}[s]
}

// maxTroubled is how many sessions may be held for their own trouble. Beyond that it is the domain's.
const maxTroubled = 64

// A domain is a set of resources that share storage.
type domain struct {
	Gate
	// doubts numbers the reasons to doubt, and suspected is the latest that concerns everybody. A check answers only
	// those that came before it began.
	doubts, suspected uint64
	// announced is set once the Output has told of the present fence.
	announced bool
	// unprotected is the reason for that state, and partly why its own checks last got no answer.
	unprotected, partly string
	// contradiction is what each check looks at while it is Contradicted.
	contradiction Why
	// unanswered is set while its own checks get no answer.
	unanswered bool
	// late is when a list last trailed with nothing lost.
	late time.Time

	// covered is when the latest check that found an object began. It has covered the records made before.
	// borrowed is the same for Borrowed checks, which see less.
	covered, borrowed time.Time
	// lastGood is when the latest check that read anything began, or zero before the first.
	lastGood time.Time
	// unsettled counts the latest background checks whose lists were not all answered.
	unsettled int
	// used and located are the latest request, and the latest look at the group's APIService.
	used, located time.Time
	// watching is what had a watch open at the latest Tick.
	watching ledger.Watches

	poison
}

// domain returns the domain of that name, which it makes if need be.
func (m *Machine) domain(name string) *domain {
	d := m.domains[name]
	if d == nil {
		d = &domain{Gate: Gate{Name: name, Traffic: new(inventory.Traffic)}, covered: m.now, used: m.now}
		m.domains[name], m.gates.byName[name], m.changed[name] = d, &d.Gate, true
		if resource, apart := ledger.ApartResource(name); apart {
			d.Backend, m.gates.apart[resource] = ApartBackend, name
		}
	}
	return d
}

// home returns the domain that holds a resource's records, or nil for a group in which nothing has been seen.
func (m *Machine) home(resource ledger.Resource) *domain {
	if home := m.gates.Of(resource).Home; home != nil {
		return m.domains[home.Name]
	}
	return nil
}

// enter is the only way into a state.
func (m *Machine) enter(d *domain, state State) {
	if d.State, m.changed[d.Name] = state, true; state != Fenced {
		d.Incident, d.announced = 0, false
	}
}

func (m *Machine) suspect(d *domain) {
	d.doubts++
	if d.suspected = d.doubts; d.State < Suspect {
		m.enter(d, Suspect)
	}
}

// contradict holds a domain's requests while its evidence is weighed. Nothing holds Events.
func (m *Machine) contradict(d *domain, found *evidence) {
	if d != nil && d != m.events && d.State < Contradicted {
		m.suspect(d)
		m.enter(d, Contradicted)
		d.contradiction = Why{Suspects: []ledger.Key{found.Object.Key}, Link: found.link}
	}
}

// reassure ends the doubts up to a number: the sessions', and after a deep check everybody's.
func (m *Machine) reassure(d *domain, doubts uint64, deep bool) {
	if deep && d.State != Healthy && d.State < Fenced && d.suspected <= doubts {
		m.enter(d, Healthy)
	}
	if len(d.troubled) > 0 {
		d.troubled, m.changed[d.Name] = maps.Clone(d.troubled), true
		maps.DeleteFunc(d.troubled, func(_ string, doubt uint64) bool { return doubt <= doubts })
	}
}

// Meet gives a group a domain, when the first of its revisions is seen.
func (m *Machine) Meet(resource ledger.Resource) { m.domain(domainName(resource.Group)) }

// Doubt is for what no client can cause, and a restore can.
func (m *Machine) Doubt(resource ledger.Resource) {
	if d := m.home(resource); d != nil {
		m.suspect(d)
	}
}

// Trouble is for a 410 or a storage timeout. Any client can cause those, so only its own session waits.
func (m *Machine) Trouble(resource ledger.Resource, session string) {
	switch d := m.home(resource); {
	case d == nil || d == m.events || d.State >= Fenced:
	case len(d.troubled) >= maxTroubled:
		m.suspect(d)
	default:
		d.doubts++
		troubled := map[string]uint64{}
		maps.Copy(troubled, d.troubled)
		troubled[session], d.troubled, m.changed[d.Name] = d.doubts, troubled, true
	}
}

// Unrecorded notes that a resource has an object of which the inventory holds nothing.
func (m *Machine) Unrecorded(resource ledger.Resource) {
	if d := m.home(resource); d != nil && len(d.Unrecorded) < inventory.MaxResources && !slices.Contains(d.Unrecorded, resource) {
		d.Unrecorded, m.changed[d.Name] = append(slices.Clip(d.Unrecorded), resource), true
	}
}

// An Epoch makes void whatever clients hold of some resources.
type Epoch struct {
	Resources Match
	// Forget is set if storage has another history. Otherwise only clients were shown one, and the records stand.
	Forget bool
}

// renew starts an epoch in a domain, and in those that follow it.
func (m *Machine) renew(d *domain, forget bool) {
	m.gates.Generation++
	m.output.Epochs = append(m.output.Epochs, Epoch{m.Resources(d.Name), forget})
	for _, other := range m.domains {
		if other != d && (d != m.core || !other.followsCore()) {
			continue
		}
		other.Boundary, other.Since, other.servedPoison = max(other.Boundary, other.Traffic.Highest()), m.gates.Generation, false
		for _, s := range other.apiservers {
			s.served = false
		}
		if m.changed[other.Name] = true; forget {
			other.Traffic, other.covered, other.lastGood, other.Unrecorded = new(inventory.Traffic), m.now, time.Time{}, nil
		}
	}
	if forget && d == m.core {
		m.cluster = consistency.Sighting{}
	}
	if forget && d == m.beating() {
		m.heartbeat = ledger.Object{}
	}
}
