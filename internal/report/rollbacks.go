package report

import (
	"context"
	"fmt"
	"slices"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/checklist"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// rescueShownFor is how long the status goes on reading the progress of a rescue that no longer holds anything up.
const rescueShownFor = 24 * time.Hour

// Incident tells of a change in an incident.
func (r *Reporter) Incident(change guard.Change, incident ledger.Incident) {
	event := &pawlv1.Event{Incident: incident.ID, Domain: incident.Domain}
	switch change {
	case guard.Opened:
		r.Telemetry.RecordIncident(incident.Domain)
		event.Type, event.Upstream = "IncidentOpened", incident.Evidence.Upstream
		event.Message = fmt.Sprintf("%s; run \"pawl incidents show %d\"", incident.Extent(), incident.ID)
	case guard.Surveyed:
		event.Type = "IncidentSurveyed"
		event.Message = fmt.Sprintf("incident %d: pawl has compared its records with storage; losses: %d", incident.ID, len(incident.Lost))
	case guard.Acknowledged:
		event.Type = "IncidentAcknowledged"
		event.Message = fmt.Sprintf("incident %d was acknowledged by %s", incident.ID, incident.Ack.By)
	}
	r.Events.Publish(event)
}

func (b *Backend) describeRollbacks(s *pawlv1.GetStatusResponse) {
	now, incidents := b.Guard.Status(), b.Guard.Incidents()
	s.Rollbacks = &pawlv1.RollbackStatus{
		Inventory: uint32(now.Objects), ChecksPassed: now.Passed, ChecksFailed: now.Failed,
		LedgerProblem: now.LedgerError, HeartbeatProblem: now.HeartbeatError, OldProcesses: b.oldProcesses(),
	}
	for _, d := range now.Domains {
		s.Rollbacks.Domains = append(s.Rollbacks.Domains, &pawlv1.Domain{
			Name: d.Name, Epoch: d.Epoch, OpenIncident: d.Incident, HighWater: uint64(d.HighWater),
			LastCheck: admin.Timestamp(d.LastCheck), Poisoned: d.Poisoned, Unprotected: d.Unprotected,
			NoneClean: d.NoneClean, Rescue: b.describeRescue(d, incidents),
		})
	}
	for _, skipped := range now.Skipped {
		s.Rollbacks.Unchecked = append(s.Rollbacks.Unchecked, &pawlv1.UncheckedResource{Resource: skipped.Resource, Problem: skipped.Problem})
	}
	for _, missing := range now.Missing {
		s.MissingPermissions = append(s.MissingPermissions, &pawlv1.MissingPermission{Permission: missing.Permission, Cost: missing.Cost})
	}
}

// describeRescue is that of a domain's latest incident, or nil.
func (b *Backend) describeRescue(d rules.DomainStatus, incidents []ledger.Incident) *pawlv1.Rescue {
	for _, incident := range slices.Backward(incidents) {
		switch {
		case incident.Domain != d.Name:
			continue
		case !incident.Open() && len(d.Poisoned) == 0 && time.Since(incident.Opened) > rescueShownFor:
			return nil
		}
		progress, err := b.Manifests.Progress(incident)
		if err != nil {
			progress = manifests.Progress{Delay: err.Error()}
		}
		return checklist.DescribeRescue(incident, progress)
	}
	return nil
}

// OldProcesses describes one incident's old processes, after a short look at their pods.
func (b *Backend) OldProcesses(ctx context.Context, incident uint64) []*pawlv1.OldProcess {
	b.Restarts.LookAll(ctx, incident)
	return slices.DeleteFunc(b.oldProcesses(), func(old *pawlv1.OldProcess) bool { return old.GetIncident() != incident })
}

func (b *Backend) oldProcesses() (described []*pawlv1.OldProcess) {
	for _, old := range b.Processes.Old() {
		described = append(described, admin.DescribeOld(old))
	}
	return described
}
