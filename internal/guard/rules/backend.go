package rules

import (
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// locateInterval is how often a group that is in use has its APIService read again.
const locateInterval = 30 * time.Second

// locate learns what serves d's group, unless it did so lately.
func (m *Machine) locate(j *Job, d *domain) {
	if m.now.Sub(d.located) < locateInterval {
		return
	}
	for resource := range m.Inventory.Resources() {
		if domainName(resource.Group) == d.Name {
			j.read(Read{Verb: Get, Ref: m.Inventory.HighWater(resource).Ref, Backend: true}, func(got Answer) { m.move(d, got.Backend) })
			return
		}
	}
}

// confirmBackend reads the APIService of a group with evidence. Only one that is now known to be kube-apiserver's may
// fence the core.
func (m *Machine) confirmBackend(j *Job, ref ledger.Ref) {
	if BuiltIn(ref.Resource.Group) {
		return
	}
	own := m.domain(domainName(ref.Resource.Group))
	j.read(Read{Verb: Get, Ref: ref, Backend: true}, func(got Answer) {
		switch {
		case got.Outcome == Answered:
			m.move(own, got.Backend)
		case got.Outcome != Refused:
			j.end(noAnswerError{got})
		case own.Backend == LocalBackend && !j.root.as.Callers: // A caller's refusal says nothing of pawl's rights.
			own.Backend, m.changed[own.Name] = "", true
		}
	})
}

// move records a group's backend, if it has one. If it had another, its revisions cannot be compared, and an epoch begins.
func (m *Machine) move(d *domain, backend string) {
	if backend == "" {
		return
	}
	if d.located = m.now; d.Backend == backend || d.State == Fenced || d.followsCore() && m.core.State == Fenced {
		return // The groups behind a fence stay where they are.
	}
	if d.Backend != "" {
		m.warn("an API group has another backend, so its records start anew",
			slog.String("group", d.Name), slog.String("was", d.Backend), slog.String("is", backend))
		m.enter(d, Healthy)
		m.renew(d, true)
	}
	if d.Backend, m.changed[d.Name] = backend, true; backend == LocalBackend {
		m.core.Boundary, m.changed[m.core.Name] = max(m.core.Boundary, d.Boundary), true
		m.core.Traffic.Show(d.Traffic.Highest())
	}
}
