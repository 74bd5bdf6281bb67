package upstream

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// maxQueueWait is how long a list may wait for its turn.
const maxQueueWait = 30 * time.Second

// A ListLimit caps the lists that pawl has turned into quorum lists, so that a
// crowd queues here and not in etcd. Each resource has a share of its own, so
// one that is broken cannot hold up the others.
type ListLimit struct {
	each int64
	all  *semaphore.Weighted

	mu     sync.Mutex
	queues map[schema.GroupResource]*queue // only those in use
}

type queue struct {
	slots *semaphore.Weighted
	users int
}

// NewListLimit returns a limit of so many lists for each resource, and in all.
func NewListLimit(each, all int64) *ListLimit {
	return &ListLimit{each: each, all: semaphore.NewWeighted(all), queues: map[schema.GroupResource]*queue{}}
}

// Acquire waits, first come first served, for a turn to list a resource.
func (l *ListLimit) Acquire(ctx context.Context, resource schema.GroupResource) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxQueueWait, unavailable(errors.New("too many lists are waiting for a quorum read")))
	defer cancel()
	q := l.join(resource)
	if q.slots.Acquire(ctx, 1) != nil {
		l.leave(resource, q)
		return nil, context.Cause(ctx)
	}
	if l.all.Acquire(ctx, 1) != nil {
		q.slots.Release(1)
		l.leave(resource, q)
		return nil, context.Cause(ctx)
	}
	return func() {
		l.all.Release(1)
		q.slots.Release(1)
		l.leave(resource, q)
	}, nil
}

func (l *ListLimit) join(resource schema.GroupResource) *queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[resource]
	if q == nil {
		q = &queue{slots: semaphore.NewWeighted(l.each)}
		l.queues[resource] = q
	}
	q.users++
	return q
}

func (l *ListLimit) leave(resource schema.GroupResource, q *queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q.users--; q.users == 0 {
		delete(l.queues, resource)
	}
}
