package proxy

import (
	"fmt"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func (p *Proxy) reportIncident(change guard.Change, incident ledger.Incident) {
	event := &pawlv1.Event{Incident: incident.ID, Domain: incident.Domain}
	switch change {
	case guard.Opened:
		p.status.telemetry.RecordIncident(incident.Domain)
		event.Type, event.Upstream = "IncidentOpened", incident.Evidence.Upstream
		event.Message = fmt.Sprintf("%s; run \"pawl incidents show %d\"", incident.Extent(), incident.ID)
	case guard.Surveyed:
		event.Type = "IncidentSurveyed"
		event.Message = fmt.Sprintf("incident %d: pawl has compared its records with storage; losses: %d", incident.ID, len(incident.Lost))
	case guard.Acknowledged:
		event.Type = "IncidentAcknowledged"
		event.Message = fmt.Sprintf("incident %d was acknowledged by %s", incident.ID, incident.Ack.By)
	}
	p.status.events.Publish(event)
}

func (p *Proxy) describeRollbacks(s *pawlv1.GetStatusResponse) {
	now := p.guard.Status()
	s.Rollbacks = &pawlv1.RollbackStatus{
		Inventory: uint32(now.Objects), ChecksPassed: now.Passed, ChecksFailed: now.Failed,
		LedgerProblem: now.LedgerError, HeartbeatProblem: now.HeartbeatError, OldProcesses: p.oldProcesses(),
	}
	for _, d := range now.Domains {
		s.Rollbacks.Domains = append(s.Rollbacks.Domains, &pawlv1.Domain{
			Name: d.Name, Epoch: d.Epoch, OpenIncident: d.Incident, HighWater: uint64(d.HighWater),
			LastCheck: admin.Timestamp(d.LastCheck), Poisoned: d.Poisoned, Unprotected: d.Unprotected,
		})
	}
	for _, skipped := range now.Skipped {
		s.Rollbacks.Unchecked = append(s.Rollbacks.Unchecked, &pawlv1.UncheckedResource{Resource: skipped.Resource, Problem: skipped.Problem})
	}
	for _, missing := range now.Missing {
		s.MissingPermissions = append(s.MissingPermissions, &pawlv1.MissingPermission{Permission: missing.Permission, Cost: missing.Cost})
	}
}
