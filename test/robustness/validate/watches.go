package validate

import (
	"slices"
	"sort"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// deliveryBound is how long after its commit an event may arrive.
const deliveryBound = 10 * time.Second

// A watch is one with the storage that must explain it, and the events that arrived before that was restored.
type watch struct {
	*history.Watch
	in     *timeline
	events []history.Event
}

func (c *checker) judgedWatches() (watches []watch) {
	for i := range c.Watches {
		w := &c.Watches[i]
		if in := c.timelineAt(w.Replica, w.Asked); in != nil {
			n := sort.Search(len(w.Events), func(i int) bool { return w.Events[i].At >= in.Ended })
			watches = append(watches, watch{w, in, w.Events[:n]})
		}
	}
	return watches
}

// liveWatches checks that events come in order, once, with no gap and in time, and that informers end up equal to storage.
func (c *checker) liveWatches() {
	for _, w := range c.judgedWatches() {
		c.followsStorage(w)
	}
	last := c.timelines[len(c.timelines)-1]
	for _, informer := range c.Informers {
		if want := last.state(history.Scope{Resource: informer.Resource}, informer.Until); !slices.Equal(byName(informer.Final), want) {
			c.violate(ErrLiveWatches, "the informer of %s at replica %d ended with %v, and storage with %v",
				informer.Resource, informer.Replica, byName(informer.Final), want)
		}
	}
}

// followsStorage reports a watch's first fault only, since the rest follow from it.
func (c *checker) followsStorage(w watch) {
	position := w.From
	for _, got := range w.events {
		next, want := w.next(position)
		want.At = got.At
		switch {
		case got.Revision < position:
			c.violate(ErrLiveWatches, "%s went from revision %d back to %s %s at %s", w, position, got.Type, got.Object, got.At)
		case got.Type == history.Bookmark && (next == nil || got.Revision < next.Revision):
			position = got.Revision
			continue
		case next == nil || got != want:
			c.violate(ErrLiveWatches, "%s got %s %s at %s, where %s %s was due", w, got.Type, got.Object, got.At, want.Type, want.Object)
		case got.At > c.due(w, next):
			c.violate(ErrLiveWatches, "%s got %s only at %s", w, next, got.At)
		default:
			position = got.Revision
			continue
		}
		return
	}
	if next, _ := w.next(position); next != nil && min(w.Ended, w.in.Ended) > c.due(w, next) {
		c.violate(ErrLiveWatches, "%s never got %s", w, next)
	}
}

// next returns the first change after a revision that the watch must be told of, or nil.
func (w watch) next(position int64) (*change, history.Event) {
	for _, change := range w.in.byResource[w.Resource].after(position) {
		if event, ok := change.event(w.Scope); ok {
			return change, event
		}
	}
	return nil, history.Event{}
}

// due returns when a watch must have a change.
func (c *checker) due(w watch, change *change) history.Time {
	return c.deadline(w.Replica, max(change.latest, w.Began), deliveryBound)
}
