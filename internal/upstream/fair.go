package upstream

import (
	"container/list"
	"context"
	"sync"
)

// A FairQueue gives out a number of turns at a time. The next goes to the user who has the fewest, so that no user's
// crowd delays another. Its callers bound how many wait.
type FairQueue[User comparable] struct {
	// turns can be exceeded by spare, for users who have none: a crowd's turns may all last long.
	turns, spare int

	mu      sync.Mutex
	taken   int
	users   map[User]*queued // those who have a turn, or wait for one
	waiting list.List        // of *queued; the one that was served longest ago is first
}

type queued struct {
	taken   int
	waiters list.List     // of channels, each closed when it has its turn
	place   *list.Element // in waiting, while there are waiters
}

// NewFairQueue returns a queue of so many turns, and a quarter more for users who have none.
func NewFairQueue[User comparable](turns int) *FairQueue[User] {
	return &FairQueue[User]{turns: turns, spare: max(1, turns/4), users: map[User]*queued{}}
}

// Acquire waits for a turn, or returns the cause of ctx's end.
func (q *FairQueue[User]) Acquire(ctx context.Context, user User) (release func(), err error) {
	granted := make(chan struct{})
	q.mu.Lock()
	u := q.users[user]
	if u == nil {
		u = &queued{}
		q.users[user] = u
	}
	waiter := u.waiters.PushBack(granted)
	if u.place == nil {
		u.place = q.waiting.PushBack(u)
	}
	q.grant()
	q.mu.Unlock()

	leave := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		select {
		case <-granted:
			u.taken--
			q.taken--
		default:
			q.dequeue(u, waiter)
		}
		if u.taken == 0 && u.place == nil {
			delete(q.users, user)
		}
		q.grant()
	}
	select {
	case <-granted:
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}

// Waits reports whether a user is waiting for a turn.
func (q *FairQueue[User]) Waits(user User) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	u := q.users[user]
	return u != nil && u.place != nil
}

func (q *FairQueue[User]) grant() {
	for u := q.next(); u != nil && (q.taken < q.turns || u.taken == 0 && q.taken < q.turns+q.spare); u = q.next() {
		u.taken++
		q.taken++
		q.waiting.MoveToBack(u.place)
		close(u.waiters.Front().Value.(chan struct{}))
		q.dequeue(u, u.waiters.Front())
	}
}

// next looks at no more users than there are turns: the search ends at one who has none.
func (q *FairQueue[User]) next() (fewest *queued) {
	for place := q.waiting.Front(); place != nil && (fewest == nil || fewest.taken > 0); place = place.Next() {
		if u := place.Value.(*queued); fewest == nil || u.taken < fewest.taken {
			fewest = u
		}
	}
	return fewest
}

func (q *FairQueue[User]) dequeue(u *queued, waiter *list.Element) {
	if u.waiters.Remove(waiter); u.waiters.Len() == 0 {
		q.waiting.Remove(u.place)
		u.place = nil
	}
}
