package rules

import (
	"fmt"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// fenceBound is how soon open connections are promised a fence.
const fenceBound = 5 * time.Second

// Caveats says what the checks cannot promise on this cluster, and what would change that.
func (m *Machine) Caveats() (caveats []*pawlv1.Caveat) {
	add := func(kind string, d *domain, message, remedy string) {
		caveats = append(caveats, &pawlv1.Caveat{Kind: kind, Domain: d.Name, Message: message, Remedy: remedy})
	}
	switch beating := m.beating(); {
	case m.Heartbeat.Name == "":
		add("NoHeartbeat", m.core, "A restore that loses only new objects can look like their deletion, and open no incident.",
			"Add --heartbeat NAMESPACE/NAME.")
	case beating != m.core && m.Heartbeat.Resource == Leases:
		add("HeartbeatCoversLeases", m.core, "Leases have an etcd of their own, so the heartbeat notices no restore of the other one.",
			fmt.Sprintf("Use --heartbeat configmaps/%s.", m.Heartbeat.Path()))
	case beating != m.core:
		add("HeartbeatCoversConfigMaps", m.core, "ConfigMaps have an etcd of their own, so the heartbeat notices no restore of the other one.",
			fmt.Sprintf("Use --heartbeat %s, if Leases are in that one.", m.Heartbeat.Path()))
	}
	var overdue int
	for _, d := range m.sorted() {
		if m.now.Sub(d.late) < lateMemory {
			add("LateStorage", d, "Quorum lists can trail storage. A list may lack a user's own latest delete, and a first list another user's latest write.",
				"Point pawl at one apiserver, or put every apiserver on one kine or on etcd.")
		}
		// A throttled check leaves a domain Healthy until a caller's credential has been tried.
		if d.State == PartlyChecked || d.State == Healthy && d.unanswered {
			add("PartlyChecked", d, fmt.Sprintf("pawl's own checks get no answer (%s), so it sees a rollback only in what its callers read.", d.partly),
				"Give pawl's credential a priority level of its own, as the chart's FlowSchema does, or mend what the error names.")
		}
		if run := m.runs[Task{Kind: Background, Domain: d.Name}]; run != nil && d.Backend != LocalBackend && m.now.Sub(run.at) > fenceBound {
			overdue++
		}
	}
	if overdue > 0 {
		add("ManyDomains", m.core, fmt.Sprintf("%d API groups wait over %s for a check, since checks have %d requests a second.", overdue, fenceBound, Budget),
			"Let pawl get APIServices, so that one check covers all custom resources.")
	}
	return caveats
}
