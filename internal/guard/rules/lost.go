package rules

import (
	"cmp"
	"slices"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// rememberedIncidents is how many of a domain's incidents an apiserver is tested against.
	rememberedIncidents = 3
	maxSamples          = 256
)

// A lostHistory is the objects by which an apiserver shows that it holds what one incident lost.
type lostHistory struct {
	samples []ledger.Loss
	// revisions are the last that the lost objects had.
	revisions map[lostRevision]bool
	// diverged is set if both histories went on, so that their revisions say nothing of each other.
	diverged bool
	// returned is set if it is no longer lost, so that storage may show it.
	returned bool
	// collection is a resource of the domain, for when no sample is left.
	collection ledger.Ref
}

type lostRevision struct {
	resource ledger.Resource
	revision consistency.Revision
}

// lostHistories returns a domain's latest, newest first.
func lostHistories(incidents []ledger.Incident, domain string) (histories []lostHistory) {
	for _, incident := range slices.Backward(incidents) {
		if incident.Domain != domain || len(histories) == rememberedIncidents {
			continue
		}
		lost := lostHistory{
			samples: samplesOf(incident), revisions: map[lostRevision]bool{}, collection: incident.Evidence.Object,
			diverged: incident.Evidence.Kind == consistency.StorageDiverged, returned: incident.Returned,
		}
		lost.collection.Name = ""
		for _, loss := range incident.Lost {
			lost.revisions[lostRevision{loss.Object.Resource, loss.Recorded.Revision}] = true
		}
		histories = append(histories, lost)
	}
	return histories
}

// samplesOf takes from each resource in turn, because each has a watch cache of its own. Objects that storage still has
// come first, since they always tell.
func samplesOf(incident ledger.Incident) []ledger.Loss {
	samples := slices.DeleteFunc(slices.Clone(incident.Lost), func(l ledger.Loss) bool { return l.Unserved })
	if e := incident.Evidence; e.Object.Name != "" && !slices.ContainsFunc(incident.Lost, func(l ledger.Loss) bool { return l.Object == e.Object }) {
		samples = slices.Insert(samples, 0, ledger.Loss{Object: e.Object, Recorded: e.Recorded, Found: e.Found})
	}
	samples = first(samples, func(l ledger.Loss) bool { return l.Found.Exists() || l.Object == incident.Evidence.Object })
	turn, taken := map[ledger.Key]int{}, map[ledger.Resource]int{}
	for _, loss := range samples {
		turn[loss.Object.Key] = taken[loss.Object.Resource]
		taken[loss.Object.Resource]++
	}
	slices.SortStableFunc(samples, func(a, b ledger.Loss) int { return cmp.Compare(turn[a.Object.Key], turn[b.Object.Key]) })
	return slices.Clone(samples[:min(len(samples), maxSamples)])
}

// first returns the losses with those that match in front.
func first(losses []ledger.Loss, match func(ledger.Loss) bool) []ledger.Loss {
	matching := slices.DeleteFunc(slices.Clone(losses), func(l ledger.Loss) bool { return !match(l) })
	return append(matching, slices.DeleteFunc(slices.Clone(losses), match)...)
}

// mayHoldLost reports whether storage shows an object as the lost history could have it, and not as the survey found it.
func mayHoldLost(loss ledger.Loss, stored consistency.Sighting) bool {
	return stored != loss.Found && (!stored.Exists() || stored.UID == loss.Recorded.UID && stored.Revision >= loss.Recorded.Revision)
}

// contradicts reports whether a second apiserver's storage is on the surveyed side, where a first one mayHoldLost.
func contradicts(loss ledger.Loss, first, second consistency.Sighting) bool {
	vanished := consistency.JudgeReturn(loss.Recorded, loss.Found, first) != ""
	return second == loss.Found || consistency.JudgeGet(first, second) != "" || vanished && second.UID != first.UID
}
