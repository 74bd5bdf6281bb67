package findings

import (
	"slices"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/optin"
)

// Settings are what is turned on already, beside the users' modes.
type Settings struct{ LeaderLeases, EventsFirst optin.Names }

// Advise returns what to turn on next: enforcement for each user that is observed, and the guards for each Lease that was
// taken without them. Events first slows every write, so it is only for a user whose events have come late.
func Advise(report *pawlv1.Report, on Settings) (steps []*pawlv1.Step) {
	add := func(flag, helmValue, value string) {
		upsert(&steps, &pawlv1.Step{Flag: flag, HelmValue: helmValue, Value: value}, compareSteps, nil)
	}
	guard := func(lease string) {
		if lease != "" && !on.LeaderLeases.Covers(lease) {
			add("--leader-lease", "leaderLeases", lease)
		}
	}
	for _, u := range report.GetUsers() {
		if slices.Contains([]string{OtherUsers, UnknownUser, CacheUsers}, u.GetUser()) {
			continue
		}
		if u.GetMode() == pawlv1.Mode_MODE_OBSERVE {
			add("--enforce-user", "enforceUsers", u.GetUser())
		}
		for _, cost := range u.GetCosts() {
			if !cost.GetEnforced() {
				guard(cost.GetLease())
			}
		}
		for _, finding := range u.GetFindings() {
			if finding.GetPrevented() {
				continue
			}
			if guard(finding.GetLease()); finding.GetKind() == EarlyAnswer && !on.EventsFirst.Covers(u.GetUser()) {
				add("--events-first", "eventsFirst", u.GetUser())
			}
		}
	}
	return steps
}
