package validate

import (
	"cmp"
	"slices"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// freshStart checks that a process is never shown less than what was committed before it first asked for the resource.
func (c *checker) freshStart() {
	type start struct {
		history.Client
		resource string
	}
	first := map[start]history.Time{}
	for i := range c.Operations {
		if op := &c.Operations[i]; op.IsRead() {
			s := start{op.Client, op.Resource}
			first[s] = min(cmp.Or(first[s], never), op.Call)
		}
	}
	for _, op := range c.judged {
		if !op.showsPresent() {
			continue
		}
		began := first[start{op.Client, op.Resource}]
		if missed := op.missed(op.in.committedBefore(c.freshAsOf(op, began))); missed != nil {
			c.violate(ErrFreshStart, "%s; it lacks %s, before the process first read at %s", op, missed, began)
		}
	}
}

// freshAsOf returns the time whose commits a read must hold, if it is to be as fresh as a quorum read sent at another.
// That is earlier for a list on late storage, and for the cache, which lists prove fresh.
func (c *checker) freshAsOf(op operation, sent history.Time) history.Time {
	if op.Verb == history.Get && op.Served != "cache" {
		return sent
	}
	asOf := sent
	for _, late := range c.Late {
		if sent <= late.Ended {
			asOf = min(asOf, max(sent-late.By, late.Began))
		}
	}
	return asOf
}

// A session is what has one floor. Replicas share none, and each era starts anew.
type session struct {
	user, resource string
	replica        int
	in             *timeline
}

// A moment is when a session asks something or learns something.
type moment struct {
	at history.Time
	session
	// step takes the session's floor, and returns a revision that the session now knows.
	step func(floor int64) int64
}

// monotonic checks that no read lacks what its session had been shown, or had written, before it was called.
func (c *checker) monotonic() {
	var moments []moment
	for _, op := range c.judged {
		if op.Succeeded() {
			moments = append(moments, c.momentsOf(op)...)
		}
	}
	for _, w := range c.judgedWatches() {
		for _, event := range w.events {
			moments = append(moments, moment{event.At, session{w.User, w.Resource, w.Replica, w.in}, func(int64) int64 { return event.Revision }})
		}
	}
	slices.SortStableFunc(moments, func(a, b moment) int { return cmp.Compare(a.at, b.at) })
	floors := map[session]int64{}
	for _, m := range moments {
		floors[m.session] = max(floors[m.session], m.step(floors[m.session]))
	}
	for _, informer := range c.Informers {
		c.informerGoesForward(informer)
	}
}

func (c *checker) momentsOf(op operation) []moment {
	var shown int64
	call := func(floor int64) int64 {
		shown = op.shown(floor)
		if op.showsPresent() {
			if missed := op.missed(floor); missed != nil {
				c.violate(ErrMonotonic, "%s; it lacks %s, though the session had seen revision %d", op, missed, floor)
			}
		}
		return floor
	}
	s := session{op.User, op.Resource, op.Replica, op.in}
	return []moment{{op.Call, s, call}, {op.Return, s, func(int64) int64 { return shown }}}
}

// shown returns the revision that a successful operation tells of, to a session at some floor.
func (op operation) shown(floor int64) int64 {
	switch {
	case op.Verb == history.List, op.Verb == history.Open:
		return op.Revision
	case len(op.Objects) > 0:
		return op.Objects[0].Revision
	case op.Verb == history.Get:
		if revision, ok := op.absentFrom(floor); ok {
			return revision
		}
	case op.in.deletions[op.UID] != nil:
		return op.in.deletedBy(op.Operation).Revision
	}
	return floor
}

func (c *checker) informerGoesForward(informer history.Informer) {
	latest := map[string]history.Event{}
	for _, event := range informer.Events {
		last, in := latest[event.Name], c.timelineAt(informer.Replica, event.At)
		if event.Revision < last.Revision && in != nil && in == c.timelineAt(informer.Replica, last.At) {
			c.violate(ErrMonotonic, "the informer of %s at replica %d went from %s back to %s at %s",
				informer.Resource, informer.Replica, last.Object, event.Object, event.At)
		}
		latest[event.Name] = event
	}
}
