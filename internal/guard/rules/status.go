package rules

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Status describes the domains and their checks.
func (m *Machine) Status() *pawlv1.RollbackStatus {
	status := &pawlv1.RollbackStatus{Inventory: uint32(m.Inventory.Len()), ChecksPassed: m.passed, ChecksFailed: m.failed}
	for _, d := range m.sorted() {
		if d.Backend != LocalBackend {
			status.Domains = append(status.Domains, m.DomainStatus(d.Name))
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(m.faults), ledger.Resource.Compare) {
		if problem := m.faults[name].problem; problem != "" {
			status.Unchecked = append(status.Unchecked, &pawlv1.UncheckedResource{Resource: name.String(), Problem: problem})
		}
	}
	return status
}

// DomainStatus describes one domain.
func (m *Machine) DomainStatus(name string) *pawlv1.Domain {
	d := m.domain(name)
	status := &pawlv1.Domain{Name: name, Epoch: d.Epoch, OpenIncident: d.Incident, HighWater: uint64(d.Traffic.Highest())}
	if !d.lastGood.IsZero() {
		status.LastCheck = timestamppb.New(d.lastGood)
	}
	for _, link := range m.PoisonedLinks(name) {
		status.Poisoned = append(status.Poisoned, link.URL())
	}
	slices.Sort(status.Poisoned)
	status.Poisoned, status.NoneClean = slices.Compact(status.Poisoned), len(status.Poisoned) > 0 && !m.anyClean(d)
	if d != m.events && d.followsCore() {
		status.OpenIncident = cmp.Or(d.Incident, m.core.Incident)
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
