package cli

import (
	"fmt"
	"strings"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// terms says which of a user's processes lead which Lease, and for how much longer.
func terms(processes []*pawlv1.Process) string {
	const most = 3
	var all []string
	for _, p := range processes {
		for _, t := range p.GetTerms() {
			text := t.GetLease()
			if len(processes) > 1 {
				text += " by " + shortName(p)
			}
			switch {
			case !t.GetLeading():
				text += " no longer"
			case t.GetRemaining() != nil:
				text += " for " + t.GetRemaining().AsDuration().Truncate(time.Second).String()
			}
			all = append(all, text)
		}
	}
	if len(all) > most {
		all = append(all[:most], fmt.Sprintf("%d more", len(all)-most))
	}
	return strings.Join(all, ", ")
}

// writeFaults lists the counts that are not zero.
func writeFaults(counts *pawlv1.WriteCounts) string {
	var faults []string
	add := func(fault string, o *pawlv1.Outcomes) {
		var outcomes []string
		for i, n := range []uint64{o.GetPrevented(), o.GetObserved(), o.GetMissed()} {
			if n > 0 {
				outcomes = append(outcomes, fmt.Sprint(n, " ", [...]string{"prevented", "observed", "missed"}[i]))
			}
		}
		if len(outcomes) > 0 {
			faults = append(faults, fault+": "+strings.Join(outcomes, ", "))
		}
	}
	add("deposed writes", counts.GetDeposedWrites())
	add("stale acquisitions", counts.GetStaleAcquisitions())
	add("early answers", counts.GetEarlyAnswers())
	return strings.Join(faults, "; ")
}
