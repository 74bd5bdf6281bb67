package validate

import (
	"slices"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// An awaited write is one that a watch of its own process had to show before the answer.
type awaited struct {
	operation
	// watch is the one that showed it last, at shown, which may be never.
	watch *history.Watch
	shown history.Time
}

func (a awaited) answeredEarly() bool { return a.shown > a.Return+clientMargin }

// eventsFirst checks that a writer's watches show its write no later than the answer comes, unless pawl waited in vain.
func (c *checker) eventsFirst() {
	released := map[int]int{}
	for _, a := range c.awaitedWrites() {
		switch {
		case !a.answeredEarly():
		case !c.waitedInVain(a):
			c.violate(ErrEventsFirst, "%s; %s had not shown it %s later", a, a.watch, clientMargin)
		case !c.inOutage(a.Replica, a.Call, a.Return):
			released[a.Replica]++
		}
	}
	c.missesAreCounted(ErrEventsFirst, released, func(m history.Misses) int { return m.Answers })
}

func (c *checker) waitedInVain(a awaited) bool { return c.Replicas > 0 && a.Return-a.Call >= guardWait }

// awaitedWrites considers the watches that were open from before a write until after its answer.
func (c *checker) awaitedWrites() (all []awaited) {
	for _, op := range c.judged {
		made := op.in.madeBy(op.Operation)
		if made == nil || !slices.Contains(c.EventsFirst, op.User) {
			continue
		}
		a := awaited{operation: op}
		for _, i := range c.informers(op.Process) {
			w, stream := i.watchAt(op.Call), i.streamAt(op.Call)
			if stream == nil || stream.Ended <= op.Return+clientMargin || w.Resource != op.Resource || c.timelineAt(w.Replica, w.Asked) != op.in {
				continue
			}
			if _, shows := made.event(w.Scope); shows {
				if at := shownAt(w, made); at >= a.shown {
					a.watch, a.shown = w, at
				}
			}
		}
		if a.watch != nil {
			all = append(all, a)
		}
	}
	return all
}

func shownAt(w *history.Watch, made *change) history.Time {
	if i := slices.IndexFunc(w.Events, func(e history.Event) bool { return e.Revision == made.Revision && e.Type != history.Bookmark }); i >= 0 {
		return w.Events[i].At
	}
	return never
}
