// Package share lets one piece of work serve everybody who asked before it began.
//
// Nobody may join work that has begun, as singleflight allows: its result could lack a write that was committed before
// they asked.
package share

import (
	"context"
	"sync"
	"time"
)

// Queues run the work of each key one turn at a time. All who ask during a turn share the next. The zero value is ready
// to use, and a key takes memory only while it has a turn.
type Queues[K comparable, V any] struct {
	// Patience is how long a turn waits for the one before it. Zero means until that one gives way.
	Patience time.Duration

	mu     sync.Mutex
	queues map[K]*queue[V]
}

type queue[V any] struct{ running, next *Turn[V] }

// A Turn is one piece of work.
type Turn[V any] struct {
	// Value is what those who joined have added. It is the work's once that begins, and theirs to read after Wait.
	Value V

	begin    func(context.Context)
	giveWay  func()
	gaveWay  chan struct{}
	finished chan struct{}
	err      error
}

// Join returns the turn that has not yet begun, after add, if not nil, has changed its value. The first to join must Run it.
func (s *Queues[K, V]) Join(key K, add func(*V)) (turn *Turn[V], first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues == nil {
		s.queues = map[K]*queue[V]{}
	}
	q := s.queues[key]
	if q == nil {
		q = &queue[V]{}
		s.queues[key] = q
	}
	if first = q.next == nil; first {
		q.next = s.newTurn(key, q)
	}
	if add != nil {
		add(&q.next.Value)
	}
	return q.next, first
}

// Busy reports whether a key has a turn that has not given way.
func (s *Queues[K, V]) Busy(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[key] != nil
}

func (s *Queues[K, V]) newTurn(key K, q *queue[V]) *Turn[V] {
	t, before := &Turn[V]{gaveWay: make(chan struct{}), finished: make(chan struct{})}, q.running
	t.begin = func(ctx context.Context) {
		if before != nil {
			s.await(ctx, before)
			before = nil // Or every turn would keep all earlier ones alive.
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		q.running, q.next = t, nil
	}
	t.giveWay = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if close(t.gaveWay); q.running == t && q.next == nil {
			delete(s.queues, key)
		}
	})
	return t
}

func (s *Queues[K, V]) await(ctx context.Context, before *Turn[V]) {
	var expired <-chan time.Time
	if s.Patience > 0 {
		expired = time.After(s.Patience)
	}
	select {
	case <-before.gaveWay:
	case <-expired:
	case <-ctx.Done():
	}
}

// Run does the work once the turn before has given way, or ctx has ended, and returns its error.
func (t *Turn[V]) Run(ctx context.Context, work func() error) error {
	defer close(t.finished)
	defer t.giveWay()
	t.begin(ctx)
	t.err = work()
	return t.err
}

// GiveWay is for work that lets the next turn begin before it has ended.
func (t *Turn[V]) GiveWay() { t.giveWay() }

// Done is closed when the work has ended.
func (t *Turn[V]) Done() <-chan struct{} { return t.finished }

// Wait returns the work's error, or the cause of ctx's end.
func (t *Turn[V]) Wait(ctx context.Context) error {
	select {
	case <-t.finished:
		return t.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
