package guard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A chore is something that the guard keeps doing, and whose failure stops no traffic.
type chore int

const (
	savingRecords chore = iota
	savingIncidents
	sharing
	beating
)

// report keeps a chore's error for the status, and logs when failing starts and ends.
func (g *Guard) report(c chore, err error) {
	what := [...]string{"the ledger", "the ledger", "the shared ledger", "the heartbeat"}[c]
	g.mu.Lock()
	defer g.mu.Unlock()
	switch failing := g.problems[c] != ""; {
	case g.ctx.Err() != nil:
	case err != nil && !failing:
		g.config.Log.Error(what+" is failing; traffic goes on", "error", err)
	case err == nil && failing:
		g.config.Log.Info(what + " works again")
	}
	if g.problems[c] = ""; err != nil {
		g.problems[c] = err.Error()
	}
}

// Status describes the guard, from memory.
func (g *Guard) Status() (status *pawlv1.RollbackStatus) {
	g.do(func(m *rules.Machine) {
		status = m.Status()
		status.HeartbeatProblem, status.LedgerProblem = g.problems[beating], cmp.Or(g.problems[savingIncidents], g.problems[savingRecords], g.problems[sharing])
	})
	return status
}

// Caveats says what the checks cannot promise on this cluster.
func (g *Guard) Caveats() (caveats []*pawlv1.Caveat) {
	g.do(func(m *rules.Machine) { caveats = m.Caveats() })
	return caveats
}

// MissingPermissions lists what pawl's own credential was refused, and what that costs.
func (g *Guard) MissingPermissions() (all []*pawlv1.MissingPermission) {
	for key := range g.world.denied.Range {
		missing := key.(right)
		cost := "it is checked only with the credential of a caller whose request for it is open"
		switch {
		case missing.key == rules.KubeSystem.Key:
			cost = "a wipe shows only in revisions"
		case missing.key == g.config.Heartbeat.Key:
			cost = "the heartbeat is not checked"
		case missing.key.Resource == rules.APIServices:
			cost = "each custom or aggregated group is a domain of its own, which the core's incidents fence too"
		}
		all = append(all, &pawlv1.MissingPermission{Permission: fmt.Sprintf("%s %s", missing.verb, missing.key), Cost: cost})
	}
	slices.SortFunc(all, func(a, b *pawlv1.MissingPermission) int { return cmp.Compare(a.Permission, b.Permission) })
	return all
}

// warnings says what still stands in the way after an acknowledgement.
func (g *Guard) warnings(incident ledger.Incident) (warnings []string) {
	var domain *pawlv1.Domain
	var unstored string
	g.do(func(m *rules.Machine) {
		domain, unstored = m.DomainStatus(incident.Domain), cmp.Or(g.problems[savingIncidents], g.problems[sharing])
	})
	// They may hold the last copy of what was lost, and only the account knows whether it has been saved.
	wait := fmt.Sprintf("restart none until \"pawl incidents show %d\" says that the rescue is over", incident.ID)
	switch urls := strings.Join(domain.Poisoned, ", "); {
	case urls == "":
	case !domain.NoneClean:
		warnings = append(warnings, fmt.Sprintf("the apiservers at %s hold the lost history, and pawl routes round them; %s", urls, wait))
	case incident.Ack.AllowPoisoned:
		warnings = append(warnings, fmt.Sprintf("no apiserver is clean: until one at %s is restarted, lists and watches may show lost objects; %s", urls, wait))
	default:
		warnings = append(warnings, fmt.Sprintf(
			"no apiserver is clean: lists and watches get 503 until one at %s is restarted, or you acknowledge with --allow-poisoned; %s", urls, wait))
	}
	if unstored != "" {
		warnings = append(warnings, "the acknowledgement holds for this process, but is not yet stored: "+unstored)
	}
	return warnings
}

// PartlyChecked reports whether pawl's own reads of a resource's storage get no answer, while its callers' do.
func (g *Guard) PartlyChecked(resource schema.GroupResource) bool {
	route := g.gates.Load().Of(ledger.ResourceOf(resource))
	return slices.ContainsFunc(route.Gates(), func(gate *rules.Gate) bool { return gate.State == rules.PartlyChecked })
}

// DomainOf names the domain that holds a resource's records, or its group while nothing of that has been seen.
func (g *Guard) DomainOf(resource schema.GroupResource) string {
	if home := g.gates.Load().Of(ledger.ResourceOf(resource)).Home; home != nil {
		return home.Name
	}
	return resource.Group
}
