package rescue

import (
	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A version is one state of an object. The zero value is its absence.
type version struct {
	consistency.Sighting
	generation int64
}

// bounds are what an incident tells of the revision that storage went back to. Either may be 0, for unknown.
type bounds struct {
	// survived and everything before it is in storage, or was changed there since.
	survived consistency.Revision
	// lostFrom and everything after it in the old history is lost.
	lostFrom consistency.Revision
}

func boundsOf(incident ledger.Incident) bounds {
	b, evidence := bounds{survived: incident.Survived}, incident.Evidence
	lost := func(revision consistency.Revision) {
		if b.lostFrom == 0 || revision < b.lostFrom {
			b.lostFrom = revision
		}
	}
	if evidence.Kind == consistency.RevisionWentBack {
		lost(evidence.Found.Revision + 1)
	} else if consistency.JudgeGet(evidence.Recorded, evidence.Found) != "" {
		lost(evidence.Recorded.Revision)
	}
	for _, loss := range incident.Lost {
		// One that vanished may merely have been deleted.
		if loss.Fate == ledger.Reverted {
			lost(loss.Recorded.Revision)
		}
	}
	// What the survey found intact above a loss was written after the rollback, and bounds nothing.
	if evidence.Kind == consistency.ClusterReplaced || b.lostFrom != 0 && b.survived >= b.lostFrom ||
		evidence.Recorded.Exists() && b.survived >= evidence.Recorded.Revision {
		b.survived = 0
	}
	return b
}

// fate says what became of a version that some cache holds, given what storage has now, or returns "" if it is not lost.
// A frozen cache is known to have stopped with the old history.
func (b bounds) fate(held, stored version, frozen bool) ledger.Fate {
	switch {
	case held.Revision <= b.survived:
		return ""
	case stored.UID != held.UID || !stored.Exists():
		return ledger.Vanished
	case stored.Revision == held.Revision:
		return ""
	// The last two have been written since the rollback, but not from the lost version.
	case stored.Revision < held.Revision, stored.generation < held.generation, frozen && b.lostFrom != 0 && held.Revision >= b.lostFrom:
		return ledger.Reverted
	default:
		return ""
	}
}
