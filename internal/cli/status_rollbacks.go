package cli

import (
	"fmt"
	"slices"
	"strings"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// openIncidents lists the ids of the incidents that await an acknowledgement.
func openIncidents(r *pawlv1.RollbackStatus) (ids []uint64) {
	for _, d := range r.GetDomains() {
		if id := d.GetOpenIncident(); id != 0 && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func rollbackSummary(r *pawlv1.RollbackStatus) [][]string {
	summary := [][]string{{"Rollback checks:", fmt.Sprintf("%d passed, %d got no answer; %d objects on record", r.GetChecksPassed(), r.GetChecksFailed(), r.GetInventory())}}
	if problem := r.GetLedgerProblem(); problem != "" {
		summary = append(summary, []string{"Ledger:", "failing: " + problem})
	}
	if problem := r.GetHeartbeatProblem(); problem != "" {
		summary = append(summary, []string{"Heartbeat:", "failing: " + problem})
	}
	for _, d := range r.GetDomains() {
		if rescue := d.GetRescue(); rescue != nil && !rescue.GetOver() {
			summary = append(summary, []string{"Rescue:", fmt.Sprintf("of incident %d is %s", rescue.GetIncident(), rescueState(rescue))})
		}
	}
	return summary
}

func printDomains(p *page, r *pawlv1.RollbackStatus) {
	section(p, []string{"DOMAIN", "INCIDENT", "EPOCH", "HIGH WATER", "LAST CHECK", "POISONED"}, r.GetDomains(), func(d *pawlv1.Domain) []string {
		var incident string
		if d.GetOpenIncident() != 0 {
			incident = number(d.GetOpenIncident())
		}
		return []string{d.GetName(), incident, number(d.GetEpoch()), number(d.GetHighWater()), age(d.GetLastCheck()), strings.Join(d.GetPoisoned(), ",")}
	})
}

func printOldProcesses(p *page, old []*pawlv1.OldProcess) {
	section(p, []string{"OLD PROCESS", "INCIDENT", "REFUSED NOW", "REFUSALS", "LAST REFUSAL"}, old, func(o *pawlv1.OldProcess) []string {
		return []string{o.GetName(), number(o.GetIncident()), refusedNow(o), number(o.GetRefusals()), o.GetLastRefusal()}
	})
}

// refusedNow is empty if nothing is.
func refusedNow(o *pawlv1.OldProcess) string {
	switch {
	case o.GetWritesRefused():
		return "all writes"
	case o.GetDeletesRefused():
		return "deletes of restored objects"
	}
	return ""
}

// unprotected gathers all that lacks a guarantee, whichever part of pawl knows of it.
func unprotected(s *pawlv1.GetStatusResponse) (rows [][]string) {
	for _, r := range s.GetUnprotectedResources() {
		rows = append(rows, []string{r.GetResource(), fmt.Sprintf("%s (requests: %d)", r.GetReason(), r.GetRequests())})
	}
	for _, d := range s.GetRollbacks().GetDomains() {
		if d.GetUnprotected() != "" {
			rows = append(rows, []string{"domain " + d.GetName(), d.GetUnprotected()})
		}
	}
	for _, r := range s.GetRollbacks().GetUnchecked() {
		rows = append(rows, []string{r.GetResource(), "left out of rollback checks: " + r.GetProblem()})
	}
	return rows
}
