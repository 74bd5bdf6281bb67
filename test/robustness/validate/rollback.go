package validate

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// fenceBound is how long after storage is back an open connection may still be served.
const fenceBound = 5 * time.Second

// noSilentRollback checks that every restore opens an incident, that nothing is served behind its fence, and that
// nothing of the lost history is served or continued after it.
func (c *checker) noSilentRollback() {
	for era := 1; era < len(c.Eras); era++ {
		for replica := range c.Replicas {
			if incident := c.incidentOf(replica, era); incident != nil {
				c.fenceHolds(incident, era)
			} else {
				c.violate(ErrSilentRollback, "replica %d opened no incident for the restore at %s", replica, c.Eras[era-1].Ended)
			}
		}
		for i := range c.Watches {
			c.watchEnds(&c.Watches[i], era)
		}
	}
	for _, op := range c.judged {
		for _, object := range op.Objects {
			if op.showsPresent() && c.lost(op.in, op.Resource, object) {
				c.violate(ErrSilentRollback, "%s; storage has lost %s", op, object)
				break
			}
		}
	}
}

// fenced returns the time from which a replica must serve nothing of an era without an acknowledgement.
func (c *checker) fenced(replica, era int) history.Time {
	from := c.Eras[era].Began + fenceBound
	if incident := c.incidentOf(replica, era); incident != nil {
		return min(from, incident.Found)
	}
	return from
}

func (c *checker) fenceHolds(incident *history.Incident, era int) {
	fenced, lifted := c.fenced(incident.Replica, era), cmp.Or(incident.Acknowledging, never)
	born := c.births()
	for i := range c.Operations {
		op := &c.Operations[i]
		// A new connection's first read waits for a check, so it gets no time of grace.
		first := op.IsRead() && born[op.Process] > c.Eras[era].Began
		if op.Replica == incident.Replica && op.Succeeded() && (op.Call > fenced || first) && op.Return < lifted {
			c.violate(ErrSilentRollback, "%s; storage was restored by %s, and incident %s not acknowledged", op, c.Eras[era].Began, incident.ID)
		}
	}
}

// watchEnds checks that a watch from before a restore does not go on as if there had been none.
func (c *checker) watchEnds(w *history.Watch, era int) {
	if w.Asked > c.Eras[era-1].Ended {
		return
	}
	for _, event := range w.Events {
		if change := c.timelines[era].find(w.Resource, event.Object); change != nil && change.earliest > c.fenced(w.Replica, era) {
			c.violate(ErrSilentRollback, "%s went on after the restore at %s with %s", w, c.Eras[era-1].Ended, change)
			return
		}
	}
}

// lost reports whether a version exists in earlier eras only.
func (c *checker) lost(in *timeline, resource string, version history.Object) bool {
	holds := func(t *timeline) bool { return t.find(resource, version) != nil }
	return !holds(in) && slices.ContainsFunc(c.timelines[:slices.Index(c.timelines, in)], holds)
}

// noFalseIncident checks that each incident is a replica's only one for some restore.
func (c *checker) noFalseIncident() {
	for i := range c.Incidents {
		incident, explained := &c.Incidents[i], false
		for era := 1; era < len(c.Eras); era++ {
			explained = explained || c.incidentOf(incident.Replica, era) == incident
		}
		if !explained {
			c.violate(ErrFalseIncident, "replica %d had incident %s at %s, which no restore explains", incident.Replica, incident.ID, incident.Found)
		}
	}
}
