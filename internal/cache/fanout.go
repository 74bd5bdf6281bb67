package cache

import (
	"sync"
	"time"
)

const (
	// Waking a watcher and flushing its stream costs far more than adding an event to that flush. So
	// after waking n watchers the fan-out pauses for n times pausePerWatch, and events gather meanwhile.
	// A few watchers never notice, and a thousand cannot take the whole machine.
	pausePerWatch = 200 * time.Microsecond
	minPause      = 4 * time.Millisecond
	maxPause      = 200 * time.Millisecond
)

// A fanout wakes the watchers that have something to read. The collection's lock guards it.
type fanout struct {
	lock    sync.Locker
	watches []*Watch
	paused  *time.Timer
}

func (f *fanout) add(w *Watch) {
	w.slot = len(f.watches)
	f.watches = append(f.watches, w)
}

func (f *fanout) remove(w *Watch) {
	last := len(f.watches) - 1
	f.watches[w.slot], f.watches[last].slot = f.watches[last], w.slot
	f.watches[last], f.watches = nil, f.watches[:last]
}

// offer tells the watchers of the change with the given number. One that is up to date and does not
// select it moves on without being woken. It returns the lowest number that any has yet to read.
func (f *fanout) offer(c *change, number uint64) (slowest uint64) {
	slowest = number + 1
	for _, w := range f.watches {
		if w.next == number && w.sees(c) == "" {
			w.next++
			w.reached = max(w.reached, c.object.revision)
			continue
		}
		w.due, slowest = true, min(slowest, w.next)
	}
	if f.paused == nil && slowest <= number {
		f.wake()
	}
	return slowest
}

func (f *fanout) wake() {
	var pause time.Duration
	for _, w := range f.watches {
		if w.due {
			w.due, pause = false, pause+pausePerWatch
			signal(w.wake)
		}
	}
	if f.paused = nil; pause >= minPause {
		f.paused = time.AfterFunc(min(pause, maxPause), func() {
			f.lock.Lock()
			defer f.lock.Unlock()
			f.wake()
		})
	}
}

// stop wakes every watcher, to find that the collection has ended.
func (f *fanout) stop() {
	if f.paused != nil {
		f.paused.Stop()
	}
	for _, w := range f.watches {
		w.due = false
		signal(w.wake)
	}
}
