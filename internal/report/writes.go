package report

import (
	"fmt"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/session"
)

var faultEvents = [session.Faults]string{session.DeposedWrite: "DeposedWrite", session.StaleAcquisition: "StaleAcquisition", session.EarlyAnswer: "EarlyAnswer"}

// WriteFault counts a fault of a write, for its session too if it has one. happened completes "a create of pods by USER".
func (r *Reporter) WriteFault(o Outcome, fault session.Fault, outcome session.Outcome, happened func() string) {
	if r.writes[fault][outcome].Add(1); o.Session != nil {
		o.Session.Writes[fault][outcome].Add(1)
	}
	// On a healthy cluster about one answer in four is a moment ahead of its event.
	routine := fault == session.EarlyAnswer && outcome != session.Missed
	switch {
	case !routine && r.keptOfWrites[fault].Allow():
		event := o.event(faultEvents[fault], happened())
		r.log.Warn(event.GetMessage())
		r.Events.Publish(event)
	case r.Events.Watched():
		r.Events.PublishPassing(o.event(faultEvents[fault], happened()))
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
