package report

import (
	"fmt"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/session"
)

// faultKinds name both events and findings.
var faultKinds = [session.Faults]string{
	session.DeposedWrite: findings.DeposedWrite, session.StaleAcquisition: findings.StaleAcquisition, session.EarlyAnswer: findings.EarlyAnswer,
}

var waitLabels = map[string]string{findings.OneLeader: "one-leader", findings.FreshLeader: "fresh-leader", findings.EventsFirst: "events-first"}

// A Fault is one of a write.
type Fault struct {
	Kind    session.Fault
	Outcome session.Outcome
	Lease   string
	// Happened completes "a create of pods by USER".
	Happened string
	// Late is how far an event was behind its answer. Routine is set if that shows no lag: on a healthy cluster about one
	// answer in four is a moment ahead.
	Late    time.Duration
	Routine bool
}

// WriteFault counts a fault of a write, for its session too if it has one.
func (r *Reporter) WriteFault(o Outcome, f Fault) {
	if r.writes[f.Kind][f.Outcome].Add(1); o.Session != nil {
		o.Session.Writes[f.Kind][f.Outcome].Add(1)
	}
	switch rare := f.Kind != session.EarlyAnswer || f.Outcome == session.Missed; {
	case rare && r.keptOfWrites[f.Kind].Allow():
		event := o.event(faultKinds[f.Kind], f.Happened)
		r.log.Warn(event.GetMessage())
		r.Events.Publish(event)
	case r.Events.Watched():
		r.Events.PublishPassing(o.event(faultKinds[f.Kind], f.Happened))
	}
	if !f.Routine {
		r.FoundFault(o, f)
	}
}

// FoundFault is for a fault that was counted as routine, and has turned out not to be.
func (r *Reporter) FoundFault(o Outcome, f Fault) {
	r.addFinding(o.User, &pawlv1.Finding{
		Kind: faultKinds[f.Kind], Prevented: f.Outcome == session.Prevented, Lease: f.Lease, Count: 1,
		Longest: durationOrNil(f.Late), Example: o.sentence(f.Happened),
	})
}

// A Wait is the time for which a guarantee on writes held a request or, if it is not enforced, would have.
type Wait struct {
	// For is a kind of cost.
	For, Lease       string
	Enforced, AtRisk bool
	// Took is 0 if it was not measured.
	Took time.Duration
}

// Waited counts a wait.
func (r *Reporter) Waited(user string, w Wait) {
	cost := &pawlv1.Cost{Kind: w.For, Enforced: w.Enforced, Lease: w.Lease, Requests: 1}
	if w.AtRisk {
		cost.AtRisk = 1
	}
	if r.addCost(user, cost, w.Took); w.Enforced {
		r.Telemetry.RecordWait(waitLabels[w.For], w.Took)
	}
}

func (b *Backend) describeWrites(s *pawlv1.GetStatusResponse) {
	for _, lease := range b.LeaderLeases.Unseen() {
		s.Caveats = append(s.Caveats, &pawlv1.Caveat{
			Kind: "UnseenLease", Message: fmt.Sprintf("No elector has asked this pawl for the Lease %s, which --leader-lease names.", lease),
			Remedy: `Check the name with "kubectl get leases -A", and that the elector's requests go through pawl.`,
		})
	}
	for _, user := range b.EventsFirst.Unseen() {
		s.Caveats = append(s.Caveats, &pawlv1.Caveat{
			Kind: "UnseenUser", Message: fmt.Sprintf("The user %s, whom --events-first names, has written nothing through this pawl.", user),
			Remedy: `Check the name with "pawl sessions".`,
		})
	}
	s.Caveats = append(s.Caveats, b.Processes.Caveats()...)
}
