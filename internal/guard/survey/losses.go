package survey

import (
	"fmt"
	"slices"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// fate is what a rollback seems to have done to the object, or "".
func (f finding) fate() ledger.Fate {
	older := consistency.JudgeGet(f.Sighting, f.got.Sighting) != ""
	switch deleted := f.State == ledger.Deleted || f.State == ledger.Deleting; {
	case deleted && (older || f.State == ledger.Deleting && f.got.Sighting == f.Sighting):
		return ledger.Resurrected
	case deleted:
		return ""
	case f.got.UID != f.UID:
		return ledger.Vanished
	case older:
		return ledger.Reverted
	default:
		return ""
	}
}

// survived returns the highest revision that is surely of the old history and still there. Findings are newest first.
func (s *Survey) survived(findings []finding) (revision consistency.Revision) {
	for _, f := range findings {
		switch {
		case consistency.JudgeGet(f.Sighting, f.got.Sighting) != "":
			revision = 0 // What was found above this was written after the rollback.
		case revision == 0 && f.State == ledger.Live && f.got.Sighting == f.Sighting && f.Seen.Before(s.Covered):
			revision = f.Revision
		}
	}
	return revision
}

func (s *Survey) gaps(lost []ledger.Loss, unexamined int, enough bool) []string {
	gaps := []string{"pawl knows only the objects that passed through it, as it last saw them. Others may be lost too."}
	if slices.ContainsFunc(lost, func(l ledger.Loss) bool { return l.Fate == ledger.Vanished }) {
		gaps = append(gaps, "An object that was deleted without pawl seeing it can be listed as vanished.")
	}
	if s.full {
		gaps = append(gaps, "The inventory was full, so objects that had not changed for longest were no longer in it.")
	}
	if len(lost) > ledger.MaxLosses {
		gaps = append(gaps, fmt.Sprintf("Of %d lost objects, only the %d most recently changed are listed.", len(lost), ledger.MaxLosses))
	}
	if unexamined > 0 && enough {
		gaps = append(gaps, fmt.Sprintf("%d older objects were not examined, since the %d before them were intact.", unexamined, enoughIntact))
	} else if unexamined > 0 {
		gaps = append(gaps, fmt.Sprintf("%d objects were not examined in time.", unexamined))
	}
	var unread []string
	for resource, count := range s.unread {
		unread = append(unread, fmt.Sprintf("%d %s could not be read: pawl may not get them, or the resource is broken.", count, resource))
	}
	for _, resource := range s.Unrecorded {
		unread = append(unread, fmt.Sprintf(
			"pawl has no record of some %s: they were deleted before it saw them, or have names of about %d bytes or more.", resource, inventory.MaxIdentity))
	}
	slices.Sort(unread)
	return append(gaps, unread...)
}
