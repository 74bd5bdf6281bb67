package consistency

import (
	"math/rand/v2"
	"testing"
	"time"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func TestAFloorIsSettledOnlyByAListBegunAfterwards(t *testing.T) {
	var f Floor
	expect := func(what string, earliest int, want Seen) {
		t.Helper()
		if got := f.Seen(second(earliest)); got != want {
			t.Errorf("%s: %+v, want %+v", what, got, want)
		}
	}
	expect("nothing seen", 10, Seen{First: true})
	f.Raise(5)
	expect("an object seen", 10, Seen{Floor: 5, First: true})
	f.Settle(8, second(10))
	expect("a list begun as the read arrived", 10, Seen{Floor: 8, First: true})
	f.Settle(9, second(11))
	expect("a list begun later", 10, Seen{Floor: 9})
	expect("a new connection", 12, Seen{Floor: 9, First: true})
	f.Blur(second(20))
	f.Settle(12, second(19))
	expect("a list that overlapped a delete", 10, Seen{Floor: 12, Unknown: true})
	f.Settle(14, second(21))
	f.Settle(13, second(15))
	expect("lists completing out of order", 10, Seen{Floor: 14})
}

// A world is a store, a cache that trails it, and one session's clients.
type world struct {
	random *rand.Rand
	clock  int
	store  Revision
	floor  Floor

	// known is what the session truly knows, which includes revisions that it was never told.
	known Revision
	// The current process's first read: when it arrived, and where the store was.
	started   time.Time
	committed Revision
	// lists are the quorum lists under way.
	lists []func()
}

func (w *world) now() time.Time {
	w.clock++
	return second(w.clock)
}

func (w *world) step() {
	switch w.random.IntN(6) {
	case 0: // somebody else writes
		w.store++
	case 1: // the session writes
		w.store++
		w.known = w.store
		w.floor.Raise(w.store)
	case 2: // the session deletes
		w.store++
		w.known = w.store
		w.floor.Blur(w.now())
	case 3: // the process restarts
		w.started, w.committed = w.now(), w.store
	case 4:
		begun, revision := w.now(), w.store
		w.lists = append(w.lists, func() {
			w.known = max(w.known, revision)
			w.floor.Settle(revision, begun)
		})
	case 5: // some list completes
		if n := len(w.lists); n > 0 {
			i := w.random.IntN(n)
			w.lists[i]()
			w.lists[i], w.lists = w.lists[n-1], w.lists[:n-1]
		}
	}
}

func TestNoCacheThatAPlanAllowsIsOlderThanWhatTheClientKnows(t *testing.T) {
	allowed := 0
	for seed := range uint64(500) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0))}
		w.started = w.now()
		for range 200 {
			w.step()
			need := Plan(Read{ResourceVersion: "0"}, w.floor.Seen(w.started))
			if need.AtLeast > w.store {
				t.Fatalf("seed %d: the plan needs revision %d, which the store at %d cannot give", seed, need.AtLeast, w.store)
			}
			if need.Source != Recent {
				continue
			}
			allowed++
			if need.AtLeast < max(w.known, w.committed) {
				t.Fatalf("seed %d: a cache at %d is allowed, but the session knows %d and the process started at %d",
					seed, need.AtLeast, w.known, w.committed)
			}
		}
	}
	if allowed < 1000 {
		t.Errorf("a cache was allowed only %d times: the rules hold by refusing", allowed)
	}
}
