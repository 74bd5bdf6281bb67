// Package validate checks a history against pawl's guarantees. Each has one validator and one error.
//
// The validators compare what clients saw with what etcd itself committed. From the start of a restore until a replica's
// incident is acknowledged, only the rollback validator applies to that replica.
package validate

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// What a Violation breaks.
var (
	ErrFreshStart     = errors.New("fresh start")
	ErrMonotonic      = errors.New("monotonic")
	ErrLiveWatches    = errors.New("live watches")
	ErrSilentRollback = errors.New("no silent rollback")
	ErrSafeRecovery   = errors.New("safe recovery")
	ErrOneLeader      = errors.New("one leader")
	ErrRightfulLeader = errors.New("no rightful leader refused")
	ErrFreshLeader    = errors.New("fresh leader")
	ErrEventsFirst    = errors.New("events first")
	ErrHarmless       = errors.New("harmless")
	ErrTransparent    = errors.New("transparent")
	ErrLinearizable   = errors.New("linearizable")
	ErrAvailable      = errors.New("available")
	ErrFalseIncident  = errors.New("no false incident")
)

// never is later than any run.
const never = history.Time(math.MaxInt64)

// A Violation is one breach of a guarantee.
type Violation struct {
	Of     error
	Detail string
	// Picture, if set, is porcupine's page for the operations that it could not order.
	Picture []byte
}

func (v Violation) String() string { return v.Of.Error() + ": " + v.Detail }

// Breaks reports whether the violation is of the given guarantee.
func (v Violation) Breaks(guarantee error) bool { return errors.Is(v.Of, guarantee) }

// Check returns every violation in a history.
func Check(h *history.History) []Violation {
	c := newChecker(h)
	for _, validator := range []func(){
		c.freshStart, c.monotonic, c.liveWatches, c.noSilentRollback, c.safeRecovery,
		c.oneLeader, c.rightfulLeader, c.freshLeader, c.eventsFirst,
		c.harmless, c.transparent, c.linearizable, c.available, c.noFalseIncident,
	} {
		validator()
	}
	return c.violations
}

type checker struct {
	*history.History
	timelines []*timeline
	// judged are the operations that lie wholly inside one era, and did not go straight to an apiserver.
	judged []operation
	// watches and leaseWrites are by process, in the order in which they ended.
	watches     map[int64][]*history.Watch
	leaseWrites map[int64][]*history.LeaseWrite
	violations  []Violation
}

// An operation is one with the storage that must explain it.
type operation struct {
	*history.Operation
	in *timeline
}

func newChecker(h *history.History) *checker {
	c := &checker{History: h, watches: map[int64][]*history.Watch{}, leaseWrites: map[int64][]*history.LeaseWrite{}}
	for i := range h.Watches {
		w := &h.Watches[i]
		c.watches[w.Process] = append(c.watches[w.Process], w)
	}
	for i := range h.LeaseWrites {
		w := &h.LeaseWrites[i]
		c.leaseWrites[w.Process] = append(c.leaseWrites[w.Process], w)
	}
	for i := range h.Eras {
		c.timelines = append(c.timelines, newTimeline(h, i))
	}
	for i := range h.Operations {
		op := &h.Operations[i]
		if in := c.timelineAt(op.Replica, op.Call); in != nil && op.Return < in.Ended && op.Replica != history.Direct {
			c.judged = append(c.judged, operation{op, in})
		}
	}
	return c
}

func (c *checker) violate(of error, format string, args ...any) {
	c.violations = append(c.violations, Violation{Of: of, Detail: fmt.Sprintf(format, args...)})
}

// timelineAt returns the storage that a replica answers for at some time, or nil during a rollback.
func (c *checker) timelineAt(replica int, at history.Time) *timeline {
	for era, t := range c.timelines {
		if at < t.Ended {
			if at < c.settled(replica, era) {
				return nil
			}
			return t
		}
	}
	return nil
}

// settled returns the time from which a replica answers for an era.
func (c *checker) settled(replica, era int) history.Time {
	if era == 0 || c.Replicas == 0 {
		return c.Eras[era].Began
	}
	if incident := c.incidentOf(replica, era); incident != nil && incident.Acknowledged > 0 {
		return incident.Acknowledged
	}
	return never
}

// incidentOf returns a replica's first incident after the restore that began an era, or nil.
func (c *checker) incidentOf(replica, era int) *history.Incident {
	i := slices.IndexFunc(c.Incidents, func(incident history.Incident) bool {
		return incident.Replica == replica && incident.Found > c.Eras[era-1].Ended && incident.Found < c.Eras[era].Ended
	})
	if i < 0 {
		return nil
	}
	return &c.Incidents[i]
}

// showsPresent reports whether an operation is a read that succeeded, and named no exact past revision.
func (op operation) showsPresent() bool {
	return op.IsRead() && op.Succeeded() && op.Form != history.Exact
}
