package validate

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// longestHold is a little over the 4 s for which pawl says that a request may wait for a check.
	longestHold = 4500 * time.Millisecond
	// unrecorded bounds the revisions that are given out between the end of an era's record and the stop of etcd.
	unrecorded = 200
)

// An excuse is a reason why a request may fail through pawl.
type excuse struct {
	name    string
	applies func(*checker, *history.Failure) bool
}

// No excuse is a limit on requests or bytes, because a run's clients stay far within all of them.
var excuses = []excuse{
	{"given up early", func(_ *checker, f *history.Failure) bool { return f.GaveUp && f.Return-f.Call < longestHold }},
	{"failed directly too", func(_ *checker, f *history.Failure) bool { return failsDirectly(f) }},
	{"incident", (*checker).inIncident},
	{"old process", (*checker).isRefusedInRecovery},
	{"lost revision", (*checker).namesLostRevision},
	{"connection cut", func(c *checker, f *history.Failure) bool {
		return f.Code == 0 && c.inOutage(f.Replica, f.Call, f.Return)
	}},
	{"write cut", (*checker).isCutWrite},
}

// Excuses counts the failures that do not break Harmless, by the first reason that applies.
func Excuses(h *history.History) map[string]int {
	c, counts := newChecker(h), map[string]int{}
	for i := range h.Failures {
		if name, ok := c.excuse(&h.Failures[i]); ok {
			counts[name]++
		}
	}
	return counts
}

// harmless checks that no request fails through pawl alone.
func (c *checker) harmless() {
	// Twins that fail would excuse everything.
	if 2*c.Twins.Served < c.Twins.Sent {
		c.violate(ErrHarmless, "only %d of %d twins were served, so they show nothing", c.Twins.Served, c.Twins.Sent)
	}
	for i := range c.Failures {
		f := &c.Failures[i]
		if _, ok := c.excuse(f); !ok {
			c.violate(ErrHarmless, "%s; its twins got %d at %s and %d at %s%s", f, f.Beside.Code, f.Beside.Return, f.After.Code, f.After.Return, c.faultsDuring(f))
		}
	}
}

func (c *checker) excuse(f *history.Failure) (name string, ok bool) {
	// Where these are wrong, nothing else makes them right.
	switch {
	case deposes(f.Answer):
		return "deposed", !f.IsRead() && !strings.Contains(f.Path, "/leases") && c.mayBeDeposed(f.Client, f.Call, f.Return)
	case turnsAway(f.Answer):
		return "stale acquisition", slices.ContainsFunc(c.leaseWrites[f.Process], func(w *history.LeaseWrite) bool {
			return w.Call <= f.Call && f.Return <= w.Return && turnsAway(w.Answer) && c.mayBeTurnedAway(w)
		})
	}
	for _, e := range excuses {
		if e.applies(c, f) {
			return e.name, true
		}
	}
	return "", false
}

func failsDirectly(f *history.Failure) bool {
	// An answer that comes only after so long a wait has ended was not there to be had.
	tooLate := f.Return-f.Call >= longestHold && f.Beside.Return > f.Return
	return !f.ServedBy(f.Beside) || !f.ServedBy(f.After) || tooLate || f.Code != 0 && slices.Contains(f.Others, f.Code)
}

// inIncident reports whether a request was open between a restore and its acknowledgement. A false incident excuses nothing.
func (c *checker) inIncident(f *history.Failure) bool {
	for era := 1; era < len(c.Eras); era++ {
		if f.Return >= c.Eras[era-1].Ended && f.Call <= min(c.settled(f.Replica, era), c.Eras[era].Ended) {
			return true
		}
	}
	return false
}

// isRefusedInRecovery leaves it to refusesOnlyForCause to say which process may be refused, and until when.
func (c *checker) isRefusedInRecovery(f *history.Failure) bool {
	return f.Code == http.StatusLocked && !f.IsRead() && len(c.Eras) > 1 && f.Call > c.Eras[0].Ended
}

// namesLostRevision reports whether a read was told to list again, for a revision that an earlier history may have given.
// An apiserver would go on from the new revision of that number, or wait for it.
func (c *checker) namesLostRevision(f *history.Failure) bool {
	if f.Asked == 0 || f.Code != http.StatusGone && f.Code != http.StatusGatewayTimeout {
		return false
	}
	return slices.ContainsFunc(c.Eras[:len(c.Eras)-1], func(era history.Era) bool { return era.Ended < f.Call && f.Asked <= era.Last+unrecorded })
}

// isCutWrite reports whether a write's outcome was left unknown by a fault behind pawl, which must not send it again. A
// read can be sent again, and so can a write that is refused with 503.
func (c *checker) isCutWrite(f *history.Failure) bool {
	unknown := f.Code == 0 || f.Code/100 == 5 && f.Code != http.StatusServiceUnavailable
	return !f.IsRead() && unknown && slices.ContainsFunc(c.Cuts, func(cut history.Cut) bool {
		return slices.Contains(cut.Replicas, f.Replica) && cut.Began <= f.Return && f.Call <= cut.Ended
	})
}

func (c *checker) faultsDuring(f *history.Failure) (text string) {
	for _, fault := range c.Faults {
		if fault.Began <= f.Return && f.Call <= fault.Ended {
			text += ", during " + fault.Kind
		}
	}
	return text
}
