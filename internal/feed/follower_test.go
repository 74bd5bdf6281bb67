package feed

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// stalls are what a follower has told.
type stalls struct {
	mu      sync.Mutex
	count   int
	longest time.Duration
}

func (s *stalls) add(stall Stall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.longest = max(s.longest, stall.For); !stall.Continued {
		s.count++
	}
}

func (s *stalls) want(w *world, count int, least, most time.Duration) {
	w.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count != count || s.longest < least || s.longest > most || w.moved(Lagging, Silent) > 0 {
		w.Errorf("%d stalls, of %s at most, and %d moves; want %d of %s to %s", s.count, s.longest, w.moved(Lagging, Silent), count, least, most)
	}
}

// follow relays a watch on a, from the present.
func (w *world) follow(namespace string) (*watcher, *stalls) {
	w.Helper()
	var from consistency.Revision
	w.edit(func() { from = w.revision })
	defer w.pinned.Store(false)
	told := &stalls{}
	spec := Spec{Scope: upstream.Scope{Resource: pods, Namespace: namespace}, Credential: identity.Own(), OnStall: told.add}
	resp, err := w.pool.Read(w.Context(), spec.Request(from, 0))
	w.must(err)
	r, follower := &watcher{world: w, changes: make(chan change, 1000)}, w.tracker.Follow(w.Context(), spec, resp, from)
	go func() {
		defer resp.Body.Close()
		defer follower.Close()
		for next := follower.Through(apiclient.EventsOf(resp).Next); ; {
			if event, err := next(); err != nil {
				return
			} else if event.Type != watch.Bookmark {
				r.changes <- changeOf(event)
			}
		}
	}()
	return r, told
}

func TestAFollowedWatchIsToldOfAndLeftAlone(t *testing.T) {
	eachWorld(t, func(w *world) {
		r, told := w.follow("n")
		for stall := range 2 {
			w.a.hold()
			changes := w.touch("n")
			time.Sleep(28 * time.Second)
			if len(r.changes) > 0 {
				w.Fatal("the watch has its event")
			}
			w.a.heal()
			r.expect(time.Millisecond, changes)
			told.want(w, stall+1, 28*time.Second-liveBound, 28*time.Second)
		}
	})
}

func TestAFollowedWatchThatAloneIsSilentIsToldOf(t *testing.T) {
	eachWorld(t, func(w *world) {
		_, told := w.follow("n")
		w.a.mute()
		w.touch("n")
		time.Sleep(silentBound)
		told.want(w, 1, lagGrace, silentBound)
	})
}

func TestAnHourOfAHealthyFollowedWatchHasNoStall(t *testing.T) {
	eachWorld(t, func(w *world) {
		r, told := w.follow("n")
		for minute := range 30 {
			w.touch("other")
			w.elsewhere()
			if time.Sleep(2 * time.Minute); minute%3 == 0 {
				w.a.hold()
				changes := w.touch("n")
				time.Sleep(lagGrace / 2)
				w.a.heal()
				r.expect(time.Millisecond, changes)
			}
		}
		told.want(w, 0, 0, 0)
	})
}
