package delivery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/bubble"
)

// A step is one revision of a model of storage.
type step struct {
	kind      Kind
	name, uid string
	// before and after say whether the watch selects the object.
	before, after bool
}

func (s step) shown() bool { return s.before || s.after }

// A store is a history, and the Source of one watch of it. Revision n is steps[n-1].
type store struct {
	*rand.Rand
	mu        sync.Mutex
	steps     []step
	compacted consistency.Revision
	// selects says how the watch picks objects: not at all, by a label or by a field.
	selects string
	watch   *Watch
	sent    consistency.Revision
}

func newStore(seed uint64) *store {
	s := &store{Rand: rand.New(rand.NewPCG(seed, 0)), steps: []step{{}}, sent: 1, selects: []string{"all", "label", "field"}[seed%3]}
	s.watch = &Watch{Source: s}
	switch s.selects {
	case "label":
		s.watch.Labels = labels.SelectorFromSet(labels.Set{"mine": "true"})
	case "field":
		s.watch.Fields = fields.OneTermEqualSelector("status.phase", "Running")
	}
	s.watch.Opened(1)
	return s
}

func (s *store) head() consistency.Revision { return consistency.Revision(len(s.steps)) }

func (s *store) write(name string) Change {
	next, last := step{kind: Created, name: name, uid: fmt.Sprint(len(s.steps))}, step{kind: Deleted}
	for _, earlier := range s.steps {
		if earlier.name == name {
			last = earlier
		}
	}
	if last.kind != Deleted {
		next.kind, next.uid, next.before = []Kind{Updated, Deleted}[s.IntN(2)], last.uid, last.after
	}
	labelled := next.before
	if next.kind != Deleted {
		next.after = s.selects == "all" || s.IntN(2) == 0
		labelled = next.after
	}
	s.steps = append(s.steps, next)
	change := Change{Kind: next.kind, Part: Part{Name: name}, UID: next.uid}
	change.Labels = func() (labels.Set, bool) { return labels.Set{"mine": fmt.Sprint(labelled)}, true }
	if next.kind != Deleted {
		change.Revision = s.head()
	}
	return change
}

func (s *store) writeSome() {
	for range s.IntN(5) {
		s.write(fmt.Sprint(s.IntN(4)))
	}
}

// deliver sends the client its events up to a revision, and no bookmark.
func (s *store) deliver(upTo consistency.Revision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.sent < upTo; s.sent++ {
		if next := s.steps[s.sent]; next.shown() {
			change := map[bool]watch.EventType{true: watch.Modified, false: watch.Deleted}[next.after]
			s.watch.Queue(change, wire.Meta{Name: next.name, UID: next.uid}, s.sent+1)
			s.watch.Flushed()
		}
	}
}

// lacks reports whether the client has yet to be sent an event of an object, or of any.
func (s *store) lacks(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, next := range s.steps[s.sent:] {
		if next.shown() && (name == "" || next.name == name) {
			return true
		}
	}
	return false
}

// selected maps what the watch selects at a revision to the revisions of its objects.
func (s *store) selected(part Part, at consistency.Revision) map[string]consistency.Revision {
	objects := map[string]consistency.Revision{}
	for i, next := range s.steps[:at] {
		if delete(objects, next.name); next.after && part.overlaps(Part{Name: next.name}) {
			objects[next.name] = consistency.Revision(i + 1)
		}
	}
	return objects
}

// stale reports whether the client's objects differ from storage's.
func (s *store) stale(part Part) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(s.selected(part, s.sent)) != fmt.Sprint(s.selected(part, s.head()))
}

func (s *store) List(_ context.Context, part Part, at consistency.Revision, _ func(consistency.Revision) bool) (Listing, error) {
	if at == 0 {
		at = s.head()
	} else if at < s.compacted {
		return Listing{}, ErrNoHistory
	}
	listed := Listing{Revision: at}
	for _, revision := range s.selected(part, at) {
		listed.Objects, listed.Newest = listed.Objects+1, max(listed.Newest, revision)
	}
	return listed, nil
}

func (s *store) Quiet(_ context.Context, part Part, after, upTo consistency.Revision) (bool, error) {
	for _, next := range s.steps[after:upTo] {
		if next.shown() && part.overlaps(Part{Name: next.name}) {
			return false, nil
		}
	}
	return true, nil
}

// trickle delivers the rest, one revision a second, until the returned function is called.
func (s *store) trickle() (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for next := s.sent + 1; next <= s.head(); next++ {
			select {
			case <-stopped:
				return
			case <-time.After(time.Second):
				s.deliver(next)
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

func TestCatchUpWaitsExactlyWhileTheClientIsStale(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		waits := 0
		for seed := range uint64(3000) {
			s := newStore(seed)
			s.writeSome()
			s.deliver(s.head())
			if s.writeSome(); s.IntN(2) == 0 {
				s.compacted = s.head()
			}
			behind, late, began, stop := s.lacks(""), false, time.Now(), s.trickle()
			err := s.watch.CatchUp(t.Context(), Part{}, func(*Watch, consistency.Revision) { late = true })
			stop()
			waited := time.Since(began) > 0
			if err != nil || s.stale(Part{}) || waited && !behind || late != waited {
				t.Fatalf("seed %d: %v; waited is %t and late %t, at %d of %+v", seed, err, waited, late, s.sent, s.steps)
			} else if waited {
				waits++
			}
		}
		if waits < 1000 {
			t.Errorf("only %d histories made it wait", waits)
		}
	})
}

func TestAnAnswerWaitsExactlyForItsEvent(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		for seed := range uint64(3000) {
			s := newStore(seed)
			s.writeSome()
			s.deliver(s.head())
			s.writeSome()
			expected := s.watch.Expect(Part{Name: "0"})
			for range s.IntN(4) { // Others write the object first.
				if s.write("0"); s.IntN(2) == 0 {
					s.deliver(s.head())
				}
			}
			change := s.write("0")
			if s.IntN(4) == 0 {
				s.deliver(s.head()) // The event outruns the answer.
			}
			behind, began, stop := s.lacks("0"), time.Now(), s.trickle()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := expected.Await(ctx, change, func(*Watch, consistency.Revision) {})
			cancel()
			stop()
			expected.Close()
			// A deletion has no revision, so it is enough that the client lacks the object.
			unsent := s.steps[s.head()-1].shown() && s.sent < s.head() && (change.Kind != Deleted || s.stale(change.Part))
			if waited := time.Since(began) > askAfter; err != nil || unsent || waited && !behind {
				t.Fatalf("seed %d: %v; waited is %t, at %d of %+v", seed, err, waited, s.sent, s.steps)
			}
		}
	})
}

func TestWaitsEndWithTheWatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := newStore(0)
		expected, change := s.watch.Expect(Part{Name: "0"}), s.write("0")
		time.AfterFunc(time.Second, s.watch.End)
		if _, err := expected.Await(t.Context(), change, func(*Watch, consistency.Revision) {}); !errors.Is(err, ErrEnded) {
			t.Errorf("got %v", err)
		}
	})
}
