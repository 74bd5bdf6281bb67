package rules

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Where several kines share one database, a quorum list trails and then catches up, with nothing lost. So evidence from
// a list is read again for a while. New writes can overtake a restore too, and so catching up is not enough: what pawl
// had on record above the list's revision must be intact, now or at its own revision. If the apiserver stops answering,
// any other is asked. That one can confirm a loss but not clear it, since it may still hold the lost history.
const (
	lateFor, latePause = 2 * time.Second, 200 * time.Millisecond
	// lateMemory is how long storage counts as late after it last was.
	lateMemory = 24 * time.Hour
)

var errStillLate = errors.New("a list trailed, and could not be read again")

// isLate reports whether a domain's lists are known to trail.
func (m *Machine) isLate(d *domain) bool {
	return m.now.Sub(d.late) < lateMemory || d.followsCore() && m.now.Sub(m.core.late) < lateMemory
}

func (e *evidence) fromList() bool {
	return e.Kind == consistency.RevisionWentBack || e.Kind == consistency.CacheDisagrees
}

// A secondLook reads a list's evidence again.
type secondLook struct {
	*Job
	ledger.Evidence
	found *evidence
	m     *Machine
	d     *domain
	at    Target // zero once the apiserver that showed the evidence has stopped answering
	until time.Time
	// silent and caughtUp are of the latest reads.
	silent, caughtUp bool
	// intact and changed are the records that were found as they were, and those that were not.
	intact, changed []ledger.Object
}

// unlessLate calls lost unless the evidence is of late storage.
func (m *Machine) unlessLate(j *Job, d *domain, found *evidence, lost func()) {
	if !found.fromList() {
		lost()
		return
	}
	l := &secondLook{Job: j, Evidence: found.Evidence, found: found, m: m, d: d, at: m.TargetOf(found.link)}
	l.look(l.records(), lost)
}

func (l *secondLook) look(records []ledger.Object, lost func()) {
	l.until = l.m.now.Add(max(lateFor-l.m.now.Sub(l.found.listed), 2*latePause))
	l.readAgain(func() {
		for _, known := range records {
			l.verify(known)
		}
		l.then(func() {
			if !l.lostTarget() || l.ahead() {
				l.conclude(lost)
				return
			}
			l.at, l.silent, l.caughtUp, l.intact, l.changed = Target{}, false, false, nil, nil
			l.look(records, lost)
		})
	})
}

func (l *secondLook) lostTarget() bool { return l.silent && l.at != Target{} }

func (l *secondLook) ask(read Read, then func(Answer)) {
	if read.At, read.Timeout = l.at, getPatience; l.at == (Target{}) {
		read.Screen = l.d.Name
	}
	l.read(read, then)
}

// records returns objects that storage cannot hold if it has gone back.
func (l *secondLook) records() (records []ledger.Object) {
	if l.Kind == consistency.CacheDisagrees {
		newer := l.Recorded
		if l.Found.Revision > newer.Revision {
			newer = l.Found
		}
		return []ledger.Object{{Ref: l.Object, Sighting: newer}}
	}
	var candidates []inventory.Record
	for _, resource := range l.m.resourcesOf(l.d) {
		for known := range l.m.Inventory.Newest(resource, true) {
			if known.Revision <= l.Found.Revision {
				break
			} else if known.Seen.Before(l.found.begun) {
				candidates = append(candidates, known)
				break
			}
		}
	}
	var others []inventory.Record
	for _, known := range candidates {
		if known.Resource == l.Object.Resource {
			records = append(records, known.Object)
		} else {
			others = append(others, known)
		}
	}
	for _, known := range newest(others, 1) {
		records = append(records, known.Object)
	}
	return records
}

func (l *secondLook) readAgain(then func()) {
	if l.caughtUp || l.lostTarget() || !l.m.now.Before(l.until) || l.m.gates.Of(l.Object.Resource).Fence() != 0 {
		then()
		return
	}
	l.ask(Read{Verb: List, Ref: l.Object, After: latePause}, func(listed Answer) {
		if l.silent = listed.Outcome >= Failed; l.Kind == consistency.RevisionWentBack {
			l.caughtUp = listed.Listed >= l.Recorded.Revision
		} else if listed.Outcome == Answered {
			l.caughtUp = listed.Sighting != l.Recorded
		}
	})
	l.then(func() { l.readAgain(then) })
}

// verify looks for a record in the present and, since it may have been changed or deleted, in storage's history.
func (l *secondLook) verify(known ledger.Object) {
	judge := func(got Answer, otherwise func()) {
		if got.Outcome == Answered && got.Sighting == known.Sighting {
			l.intact = append(l.intact, known)
		} else if otherwise(); got.Outcome >= Failed {
			l.silent = true
		}
	}
	changed := func() { l.changed = append(l.changed, known) }
	inHistory := func() {
		if !l.caughtUp {
			changed() // An apiserver would wait for that revision.
			return
		}
		l.ask(Read{Verb: List, Ref: known.Ref, Exact: known.Revision}, func(got Answer) { judge(got, changed) })
	}
	if l.Kind == consistency.CacheDisagrees {
		inHistory() // A watch cache that is rebuilt after a restore agrees with the present too.
		return
	}
	l.ask(Read{Verb: Get, Ref: known.Ref}, func(got Answer) {
		if got.Outcome != Refused || known.Resource == l.Object.Resource {
			judge(got, inHistory)
		}
	})
}

// ahead reports whether storage holds a newer object of the list's resource. However long the list trails, storage has
// then not gone back to it.
func (l *secondLook) ahead() bool {
	return l.d.builtIn() && slices.ContainsFunc(l.intact, func(o ledger.Object) bool { return o.Resource == l.Object.Resource })
}

func (l *secondLook) conclude(lost func()) {
	switch whole := l.ahead() || l.caughtUp && len(l.changed) == 0; {
	case whole && l.at != Target{}:
		if !l.m.isLate(l.d) {
			l.m.warn("a quorum list trailed storage, and nothing was lost", slog.String("domain", l.d.Name), slog.String("upstream", l.Upstream))
		}
		l.d.late, l.found.late = l.m.now, true
	case whole, l.silent && l.m.isLate(l.d):
		l.fail(errStillLate)
	default:
		lost()
	}
}
