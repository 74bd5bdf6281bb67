package validate

import (
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// guardWait is how long pawl holds an acquisition, or the answer to a write, for a watch.
	guardWait = 2 * time.Second
	// clientMargin is how long a client may take to read what it has been sent. Its watches and its writes have goroutines of
	// their own, on a busy machine.
	clientMargin = 250 * time.Millisecond
)

// An informer is the watches with which a process followed one scope, each replacing the one before.
type informer []*history.Watch

func (c *checker) informers(process int64) (all []informer) {
	byNumber := map[int]informer{}
	for _, w := range c.watches[process] {
		byNumber[w.Informer] = append(byNumber[w.Informer], w)
	}
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		all = append(all, byNumber[number])
	}
	return all
}

// watchAt returns the watch whose state the informer held at some time, or nil.
func (i informer) watchAt(at history.Time) *history.Watch {
	for _, w := range slices.Backward(i) {
		if w.Began <= at {
			return w
		}
	}
	return nil
}

// streamAt returns the last request that was accepted before some time for a watch whose state was known by then, or nil.
func (i informer) streamAt(at history.Time) *history.Stream {
	for _, w := range slices.Backward(i) {
		for n, stream := range slices.Backward(w.Streams) {
			if w.Began <= at && stream.Began < at {
				return &w.Streams[n]
			}
		}
	}
	return nil
}

// lacks returns a change up to a revision that the informer had not been told of at some time, or nil.
func (i informer) lacks(in *timeline, upTo int64, at history.Time) *change {
	w := i.watchAt(at)
	if w == nil {
		return nil
	}
	position := w.From
	for _, event := range w.Events {
		if event.At <= at {
			position = event.Revision
		}
	}
	if next, _ := (watch{Watch: w, in: in}).next(position); next != nil && next.Revision <= upTo {
		return next
	}
	return nil
}
