package validate

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// settleTime is what an old process waits after its last list.
	settleTime = 15 * time.Second
	// unknownViewTime is how long a pawl that has restarted takes to know every watch, and what it makes a process
	// wait if it does not.
	unknownViewTime = 75 * time.Second
	// slack is for pawl to notice.
	slack = 5 * time.Second
)

// refusesOnlyForCause checks that pawl does not make a recovery safe by stopping those who are no danger.
func (c *checker) refusesOnlyForCause() {
	born := c.births()
	for _, op := range c.judged {
		if op.Code != http.StatusLocked || deposes(op.answer()) {
			continue
		}
		era := slices.Index(c.timelines, op.in)
		acknowledged := c.settled(op.Replica, era)
		isNew := born[op.Process] > acknowledged
		if era == 0 || isNew && !c.carriedRevision(op.Client, c.Eras[era-1].Last, op.Call) {
			c.violate(ErrAvailable, "%s; the process has run through no restore", op)
			continue
		}
		relisted := relistedAt(c.watches[op.Process], acknowledged)
		if !isNew && op.Verb != history.Delete && op.Call-slack-settleTime > relisted && op.Call-slack > c.viewsKnown(op.Replica, era, op.Return) {
			c.violate(ErrAvailable, "%s; all its informers had listed again by %s", op, relisted)
		}
	}
}

// carriedRevision reports whether a process has named to its replica a revision that another replica gave its user, and
// that the lost history had reached too. pawl cannot tell that from a process which holds the lost history.
func (c *checker) carriedRevision(who history.Client, reached int64, before history.Time) bool {
	return slices.ContainsFunc(c.Operations, func(named history.Operation) bool {
		return named.Client == who && named.Call < before && named.Asked > 0 && named.Asked <= reached &&
			slices.ContainsFunc(c.Operations, func(gave history.Operation) bool {
				return gave.User == who.User && gave.Replica != who.Replica && gave.Revision == named.Asked && gave.Return < named.Call
			})
	})
}

// viewsKnown returns when the wait for unknown watches ends, after a restore and the restarts of a replica until some time.
func (c *checker) viewsKnown(replica, era int, until history.Time) (known history.Time) {
	for _, o := range c.outages(replica) {
		if o.Restart && o.Began < until && o.Ended+unknownViewTime+slack > c.Eras[era-1].Ended {
			known = max(o.Ended, c.settled(replica, era)) + unknownViewTime
		}
	}
	return known
}

// births returns when each process made its first request.
func (c *checker) births() map[int64]history.Time {
	born := map[int64]history.Time{}
	for i := range c.Operations {
		op := &c.Operations[i]
		born[op.Process] = min(cmp.Or(born[op.Process], never), op.Call)
	}
	return born
}

// relistedAt returns when the last of a process's informers began its first watch after some time. It is never for a
// process with no informers.
func relistedAt(watches []*history.Watch, after history.Time) history.Time {
	first := map[int]history.Time{}
	for _, w := range watches {
		if first[w.Informer] = cmp.Or(first[w.Informer], never); w.Began > after {
			first[w.Informer] = min(first[w.Informer], w.Began)
		}
	}
	var last history.Time
	for _, began := range first {
		last = max(last, began)
	}
	return cmp.Or(last, never)
}
