package validate

import (
	"slices"
	"testing"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

var (
	// lagging gives the successor's watch the old leader's last write only after the take-over.
	lagging = shows(successor, 12400*ms)
	// slowAnswer makes the old leader's last write take 2 s, with its event later still.
	slowAnswer = all(shows(old, 6*s), func(h *history.History) { h.Operations[1].Return = 4500 * ms })
	// givenUpOn has the successor turned away from 8.5 s on.
	givenUpOn = all(lagging, stoppedAtLease(successor, old, 8500*ms, 10500*ms, turningAway))
	released  = writesLease(old, 0, 2700*ms, 35)
)

// wrongRefusals break Harmless too.
var wrongRefusals = map[string]edit{
	"a refusal in a term":                     stopped(old, 3*s, 3100*ms, refusal),
	"a cancellation in a term":                stopped(old, 3*s, 3900*ms, cancellation),
	"a cancellation in a cut":                 all(cut(0), takes(old, 4*s, 35), stopped(old, 5*s, 5100*ms, cancellation)),
	"a cancellation across a renewal":         all(takes(old, 3500*ms, 35), stopped(old, 3*s, 5*s, cancellation)),
	"a refusal before leading":                stopped(successor, 5*s, 5100*ms, refusal),
	"a refusal after a conflict":              all(stoppedAtLease(successor, old, 4*s, 4100*ms, history.Answer{Code: 409}), stopped(successor, 5*s, 5100*ms, refusal)),
	"a refusal after leading again":           all(takes(old, 16*s, 60), stopped(old, 17*s, 17100*ms, refusal)),
	"a locked renewal":                        stoppedAtLease(old, old, 5*s, 5100*ms, refusal),
	"a renewal turned away":                   all(shows(old, 9*s), stoppedAtLease(old, old, 5*s, 7*s, turningAway)),
	"a current standby turned away":           stoppedAtLease(successor, old, 8*s, 10*s, turningAway),
	"a standby turned away after a slow time": all(direct(7*s, 8500*ms), stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
	"a standby turned away by a slow pawl":    all(held(8*s, 9*s), stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
	"queued checks that hold nobody else":     all(checksQueued, stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
	"a standby that stalls while it waits":    all(shows(successor, 11*s), stoppedAtLease(successor, old, 2*s, 4*s, turningAway)),
	"a standby turned away at once":           all(shows(successor, 11*s), stoppedAtLease(successor, old, 8*s, 8100*ms, turningAway)),
}

func TestBadElectionsAreRejected(t *testing.T) {
	for want, edits := range map[error]map[string]edit{
		ErrOneLeader: {
			"a deposed write":               commits(oldWrite(13*s, 13100*ms, 200)),
			"a deposed delete":              commits(remove("old", 13*s, "a")),
			"a deposed write, unanswered":   commits(oldWrite(13*s, 15*s, 0)),
			"a deposed write, cancelled":    commits(oldWrite(13*s, 15*s, 502)),
			"after its own release":         all(released, commits(oldWrite(13*s, 13100*ms, 200))),
			"after the successor's release": all(writesLease(successor, 0, 12500*ms, 45), commits(oldWrite(13*s, 13100*ms, 200))),
			"just before it leads again":    all(commits(oldWrite(13*s, 13100*ms, 200)), takes(old, 16*s, 60)),
			"a renewal since the restart":   all(down(1500*ms, true), commits(oldWrite(13*s, 13100*ms, 200))),
			"a cut that is no restart":      all(down(5*s, false), commits(oldWrite(13*s, 13100*ms, 200))),
		},
		ErrRightfulLeader: wrongRefusals,
		ErrHarmless:       wrongRefusals,
		ErrFreshLeader: {
			"a lagging watch":             lagging,
			"one that the server ended":   all(lagging, streams(successor, history.Stream{Began: s, Ended: 2 * s})),
			"one lost and resumed":        all(lagging, streams(successor, history.Stream{Began: s, Ended: 2 * s, Lost: true}, history.Stream{Began: 3 * s, Ended: 20 * s})),
			"let through too soon":        all(lagging, stoppedAtLease(successor, old, 9900*ms, 11900*ms, turningAway), counted(history.Misses{Acquisitions: 1})),
			"turned away long before":     all(lagging, stoppedAtLease(successor, old, 5*s, 7*s, turningAway), counted(history.Misses{Acquisitions: 1})),
			"after apiservers' conflicts": all(lagging, stoppedAtLease(successor, old, 8500*ms, 10500*ms, history.Answer{Code: 409}), counted(history.Misses{Acquisitions: 1})),
			"let through, not counted":    givenUpOn,
		},
		ErrEventsFirst: {
			"a late event":          shows(old, 2900*ms),
			"no event":              watchOf(old, func(w *history.Watch) { w.Events = nil }),
			"a late deletion":       all(commits(remove("old", 3*s, "a")), watchOf(old, func(w *history.Watch) { w.Events[1].At = 4 * s })),
			"leaving a selector":    all(shows(old, 2900*ms), watchOf(old, func(w *history.Watch) { w.Side = "left" })),
			"released, not counted": slowAnswer,
			"released too soon":     all(slowAnswer, counted(history.Misses{Answers: 1}), func(h *history.History) { h.Operations[1].Return -= ms }),
		},
	} {
		for name, e := range edits {
			t.Run(want.Error()+"/"+name, func(t *testing.T) {
				if violations := Check(elected(e)); !slices.ContainsFunc(violations, func(v Violation) bool { return v.Breaks(want) }) {
					t.Errorf("got %v", violations)
				}
			})
		}
	}
}

func TestInnocentElectionsPass(t *testing.T) {
	for name, e := range map[string]edit{
		"as it is":                             add(),
		"a write that commits late":            commits(oldWrite(3*s, 13*s, 0)),
		"a write beside the acquisition":       commits(oldWrite(12*s, 12100*ms, 200)),
		"a write after leading again":          all(takes(old, 16*s, 45), commits(oldWrite(17*s, 17100*ms, 200))),
		"a write that waits to lead again":     all(takes(old, 16*s, 45), commits(oldWrite(15900*ms, 16200*ms, 200))),
		"a write by one that never led":        commits(patch("other", 13*s, history.Object{Name: "a", Revision: 50, Write: 50})),
		"a term that a restart forgets":        all(down(5*s, true), commits(oldWrite(13*s, 13100*ms, 200))),
		"a refusal after the take-over":        stopped(old, 13*s, 13100*ms, refusal),
		"a refusal in the term's last second":  stopped(old, 4*s, 4100*ms, refusal),
		"a term from its second's first write": all(takes(old, 2900*ms, 35), stopped(old, 4*s, 4100*ms, refusal)),
		"a refusal after a release":            all(released, stopped(old, 3*s, 3100*ms, refusal)),
		"a refusal beside a late renewal":      all(takes(old, 5*s, 35), stopped(old, 5*s, 5200*ms, refusal)),
		"a cancellation at the term's end":     stopped(old, 3*s, 4100*ms, cancellation),
		"a lagging standby turned away":        all(shows(successor, 11*s), stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
		"a standby that stalls as it asks":     all(shows(successor, 11*s), stoppedAtLease(successor, old, 2500*ms, 4500*ms, turningAway)),
		"a standby without a watch turned away": all(
			streams(successor, history.Stream{Began: s, Ended: 7 * s}, history.Stream{Began: 11 * s, Ended: 20 * s}),
			stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
		"a standby behind queued checks":      all(checksQueued, held(8*s, 9*s), stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
		"a standby that cannot be compared":   all(direct(8*s, 9*s), stoppedAtLease(successor, old, 8*s, 10*s, turningAway)),
		"let through after a duration":        all(givenUpOn, counted(history.Misses{Acquisitions: 1})),
		"a standby that reads a moment later": shows(successor, 12300*ms),
		"a watch that the standby has lost":   all(lagging, streams(successor, history.Stream{Began: s, Ended: 2 * s, Lost: true})),
		"an ended watch that pawl forgets":    all(lagging, down(5*s, true), streams(successor, history.Stream{Began: s, Ended: 2 * s})),
		"a writer that reads a moment later":  shows(old, 2800*ms),
		"an answer released after 2 s":        all(slowAnswer, counted(history.Misses{Answers: 1})),
		"a user who is not named":             all(shows(old, 5*s), func(h *history.History) { h.EventsFirst = nil }),
		"a watch of another object":           watchOf(old, func(w *history.Watch) { w.Name, w.Events = "b", nil }),
		"a watch that ends during the write":  all(shows(old, 5*s), streams(old, history.Stream{Began: s, Ended: 2550 * ms})),
		"a watch that opens during the write": all(shows(old, 5*s), streams(old, history.Stream{Began: 2550 * ms, Ended: 20 * s})),
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(elected(e)); len(violations) > 0 {
				t.Errorf("got %v", violations)
			}
		})
	}
}

func TestAnAcquisitionInAFenceIsARenewal(t *testing.T) {
	restored := func(h *history.History) {
		lost := &h.Eras[0]
		after := history.Era{Began: 10 * s, Ended: 30 * s, Base: 30, Last: 100, Changes: lost.Changes, Leases: lost.Leases}
		lost.Ended, lost.LostAfter, lost.Leases = 9*s, 30, lost.Leases[:2]
		h.Eras, h.Incidents = append(h.Eras, after), []history.Incident{{ID: "1", Found: 11 * s, Acknowledging: 13 * s, Acknowledged: 14 * s}}
	}
	if violations := Check(elected(lagging, restored)); len(violations) > 0 {
		t.Errorf("got %v", violations)
	}
}

func TestGuardsCountWhatWasPutToTheTest(t *testing.T) {
	h := elected(givenUpOn, slowAnswer, stopped(old, 3*s, 4100*ms, cancellation), stopped(old, 13*s, 13100*ms, refusal))
	var got Guards
	got.Add(h)
	want := Guards{HandOvers: 2, Frozen: 1, Checked: 2, LetThrough: 1, TurnedAway: 1, Refused: 1, Cancelled: 1, Awaited: 1, Released: 1}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if excused := Excuses(h); excused["deposed"] != 2 || excused["stale acquisition"] != 1 {
		t.Errorf("got the excuses %v", excused)
	}
}
