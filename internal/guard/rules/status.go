package rules

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Status describes the domains and their checks.
type Status struct {
	Domains []DomainStatus
	// Passed and Failed count the checks that got an answer, and those that got none.
	Passed, Failed uint64
	Skipped        []Skipped
}

// Skipped is a broken resource, which checks leave out.
type Skipped struct{ Resource, Problem string }

// DomainStatus describes a domain.
type DomainStatus struct {
	Name  string
	Epoch uint64
	// Incident is the id of the open incident that fences it, or 0.
	Incident  uint64
	HighWater consistency.Revision
	// LastCheck is when the latest check that passed began.
	LastCheck time.Time
	// Poisoned lists the upstreams that hold a lost history.
	Poisoned []string
	// NoneClean is set if there are such upstreams, and no other can serve lists and watches.
	NoneClean bool
	// Unprotected says why the domain is not guarded, or is empty.
	Unprotected string
}

// Status describes the machine.
func (m *Machine) Status() Status {
	status := Status{Passed: m.passed, Failed: m.failed}
	for _, d := range m.sorted() {
		if d.Backend != LocalBackend {
			status.Domains = append(status.Domains, m.DomainStatus(d.Name))
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(m.faults), ledger.Resource.Compare) {
		if problem := m.faults[name].problem; problem != "" {
			status.Skipped = append(status.Skipped, Skipped{name.String(), problem})
		}
	}
	return status
}

// DomainStatus describes one domain.
func (m *Machine) DomainStatus(name string) DomainStatus {
	d := m.domain(name)
	status := DomainStatus{Name: name, Epoch: d.Epoch, Incident: d.Incident, HighWater: d.Traffic.Highest(), LastCheck: d.lastGood}
	for _, link := range m.PoisonedLinks(name) {
		status.Poisoned = append(status.Poisoned, link.URL())
	}
	slices.Sort(status.Poisoned)
	status.Poisoned, status.NoneClean = slices.Compact(status.Poisoned), len(status.Poisoned) > 0 && !m.anyClean(d)
	if d != m.events && d.followsCore() {
		status.Incident = cmp.Or(d.Incident, m.core.Incident)
	}
	if d.servedPoison {
		status.Unprotected = "lists and watches come from a poisoned upstream"
	} else if d.State == Unprotected {
		status.Unprotected = d.unprotected
	}
	return status
}

// PoisonedLinks returns open links that lead to apiservers with a domain's lost history.
func (m *Machine) PoisonedLinks(name string) (links []Link) {
	for _, s := range m.domain(name).apiservers {
		if s.shown() {
			links = append(links, s.shownOn)
		}
	}
	return links
}

// Conditions returns, for each upstream that answers, the worst that is known of the apiservers behind it.
func (m *Machine) Conditions(name string) map[string]Condition {
	d, ready, worst := m.domain(name), m.World.Ready(), map[string]Condition{}
	for _, s := range d.apiservers {
		answers := slices.Contains(ready, s.Upstream) && (s.Link == nil || !s.Link.Closed())
		if s.shown() || answers && s.condition < Poisoned && d.testedSince(s, nil) {
			worst[s.Upstream] = max(worst[s.Upstream], s.condition)
		}
	}
	return worst
}
