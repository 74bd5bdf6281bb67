package validate

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// minAvailability is the share of reads that must succeed outside outages.
	minAvailability = 0.99
	// maxSilence bounds the time without a successful read. Clients that hang make few requests, so a share would not show them.
	maxSilence = 10 * time.Second
)

// Availability counts the reads that had to be answered, and returns those among them that were not.
func Availability(h *history.History) (reads int, failed []*history.Operation) {
	c := checker{History: h}
	for i := range h.Operations {
		op := &h.Operations[i]
		if !op.IsRead() || op.NoRights || op.Abandoned || c.inOutage(op.Replica, op.Call, op.Return) {
			continue
		}
		reads++
		// History does get compacted.
		if expired := op.Code == http.StatusGone && op.Verb == history.List; !op.Succeeded() && !expired {
			failed = append(failed, op)
		}
	}
	return reads, failed
}

// available checks that pawl does not keep its other promises by refusing or stalling.
func (c *checker) available() {
	switch reads, failed := Availability(c.History); {
	case reads == 0:
		c.violate(ErrAvailable, "no read was made outside an outage")
	case float64(reads-len(failed)) < minAvailability*float64(reads):
		c.violate(ErrAvailable, "%d of %d reads failed outside outages, such as %s", len(failed), reads, failed[len(failed)/2])
	}
	for replica := range c.Replicas {
		c.neverSilent(replica)
	}
	c.refusesOnlyForCause()
}

func (c *checker) neverSilent(replica int) {
	var answers []history.Time
	for i := range c.Operations {
		if op := &c.Operations[i]; op.Replica == replica && op.IsRead() && op.Succeeded() {
			answers = append(answers, op.Return)
		}
	}
	slices.Sort(answers)
	for i := 1; i < len(answers); i++ {
		if answers[i] > c.deadline(replica, answers[i-1], maxSilence) {
			c.violate(ErrAvailable, "replica %d answered no read from %s to %s", replica, answers[i-1], answers[i])
		}
	}
}

// deadline returns when a replica has had some time without an outage, counting from start.
func (c *checker) deadline(replica int, start history.Time, allowed time.Duration) history.Time {
	for _, outage := range c.outages(replica) {
		if outage.Began < start+allowed {
			start = max(start, outage.Ended)
		}
	}
	return start + allowed
}

// outages returns a replica's outages, in the order in which they began.
func (c *checker) outages(replica int) []history.Outage {
	outages := slices.DeleteFunc(slices.Clone(c.Outages), func(o history.Outage) bool { return !slices.Contains(o.Replicas, replica) })
	slices.SortFunc(outages, func(a, b history.Outage) int { return cmp.Compare(a.Began, b.Began) })
	return outages
}

func (c *checker) inOutage(replica int, from, to history.Time) bool {
	return slices.ContainsFunc(c.Outages, func(o history.Outage) bool {
		return slices.Contains(o.Replicas, replica) && o.Began <= to && from <= o.Ended
	})
}
