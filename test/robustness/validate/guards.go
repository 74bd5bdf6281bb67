package validate

import (
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// Guards counts what put the guarantees on writes to the test. A history with none of it proves nothing of them.
type Guards struct {
	// HandOvers are the changes of the Lease's holder. Frozen ones took it from a frozen leader, Checked ones had an
	// informer to wait for, and those LetThrough had one that stayed behind.
	HandOvers, Frozen, Checked, LetThrough int
	// TurnedAway are the acquisitions that got pawl's 409.
	TurnedAway int
	// Refused and Cancelled are deposed leaders' writes.
	Refused, Cancelled int
	// Awaited are the answers that had to follow an event, and Released those that pawl gave after waiting in vain.
	Awaited, Released int
	// Latest is the most by which an event followed its answer within the client's margin.
	Latest time.Duration
}

// Add counts a history.
func (g *Guards) Add(h *history.History) {
	c := newChecker(h)
	for _, a := range c.acquisitions() {
		g.HandOvers++
		g.Checked += min(a.checked, 1)
		if slices.ContainsFunc(h.Freezes, func(f history.Freeze) bool {
			return f.Process == a.from && f.Began < a.committed && a.committed < f.Ended
		}) {
			g.Frozen++
		}
		if a.lacked != nil && c.turnedAwayLongEnough(a) {
			g.LetThrough++
		}
	}
	for i := range h.LeaseWrites {
		if turnsAway(h.LeaseWrites[i].Answer) {
			g.TurnedAway++
		}
	}
	for _, op := range c.judged {
		if deposed := deposes(op.answer()); deposed && op.Code == http.StatusLocked {
			g.Refused++
		} else if deposed {
			g.Cancelled++
		}
	}
	for _, a := range c.awaitedWrites() {
		if g.Awaited++; !a.answeredEarly() {
			g.Latest = max(g.Latest, a.shown-a.Return)
		} else if c.waitedInVain(a) {
			g.Released++
		}
	}
}
