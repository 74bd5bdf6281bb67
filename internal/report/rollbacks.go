package report

import (
	"context"
	"fmt"
	"slices"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/checklist"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/process"
)

// rescueShownFor is how long the status goes on reading the progress of a rescue that no longer holds anything up.
const rescueShownFor = 24 * time.Hour

// Incident tells of a change in an incident.
func (r *Reporter) Incident(change guard.Change, incident ledger.Incident) {
	event := &pawlv1.Event{Type: string(change), Incident: incident.ID, Domain: incident.Domain}
	log := r.log.With("incident", incident.ID, "domain", incident.Domain)
	switch change {
	case guard.Opened:
		log.Error(incident.Extent(), "evidence", incident.Evidence.String(), "see", "pawl incidents show")
		r.Telemetry.RecordIncident(incident.Domain)
		r.rolledBack(incident)
		// After a restart an open incident is told again.
		event.Time, event.Upstream = admin.Timestamp(incident.Opened), incident.Evidence.Upstream
		event.Message = fmt.Sprintf("%s; run \"pawl incidents show %d\"", incident.Extent(), incident.ID)
	case guard.Surveyed:
		log.Warn("compared the inventory with storage", "lost", len(incident.Lost), "poisoned", incident.Poisoned)
		event.Message = fmt.Sprintf("incident %d: pawl has compared its records with storage; losses: %d", incident.ID, len(incident.Lost))
	case guard.Acknowledged:
		log.Warn("incident acknowledged; a new epoch begins", "by", incident.Ack.By)
		event.Time = admin.Timestamp(incident.Ack.Time)
		event.Message = fmt.Sprintf("incident %d was acknowledged by %s", incident.ID, incident.Ack.By)
	}
	r.Events.Publish(event)
}

// rolledBack adds an incident to the report of each user of its domain.
func (r *Reporter) rolledBack(incident ledger.Incident) {
	if incident.Opened.Before(r.began) {
		return
	}
	for _, user := range incident.Sessions {
		r.addFinding(user, &pawlv1.Finding{
			Kind: findings.Rollback, Prevented: !r.Modes.Observed(user), Incident: incident.ID, Count: 1,
			Example: fmt.Sprintf("%s; run \"pawl incidents show %d\"", incident.Extent(), incident.ID),
		})
	}
}

// OldWrite tells of a write that was refused for its process's view, or that observe mode let through.
func (r *Reporter) OldWrite(o Outcome, refusal *process.Refusal, write string, observed bool) {
	r.Telemetry.RecordRefusal(string(refusal.Reason), observed)
	r.addFinding(o.User, &pawlv1.Finding{Kind: findings.WriteAfterRollback, Prevented: !observed, Incident: refusal.Incident, Count: 1, Example: write})
	if observed {
		return
	}
	if r.refused.Add(1); r.Events.Watched() {
		event := o.event("WriteRefused", "")
		event.Incident, event.Message = refusal.Incident, fmt.Sprintf("refused %s: %s", refusal.Process, write)
		r.Events.PublishPassing(event)
	}
}

func (b *Backend) describeRollbacks(s *pawlv1.GetStatusResponse) {
	s.Rollbacks, s.MissingPermissions = b.Guard.Status(), append(s.MissingPermissions, b.Guard.MissingPermissions()...)
	s.Rollbacks.OldProcesses, s.Caveats = b.oldProcesses(), append(s.Caveats, b.Guard.Caveats()...)
	for _, d := range s.Rollbacks.Domains {
		d.Rescue = b.describeRescue(d)
	}
}

// describeRescue is that of a domain's latest incident, or nil.
func (b *Backend) describeRescue(d *pawlv1.Domain) *pawlv1.Rescue {
	for _, incident := range slices.Backward(b.Guard.Incidents()) {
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
