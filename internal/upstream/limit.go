package upstream

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// maxQueueWait is how long a list may wait for its turn. It is the apiserver's limit for a whole request.
	maxQueueWait = time.Minute
	// maxLookups is the cap, for each resource, on lists of one name in one namespace. Each costs etcd what a get does,
	// and then mostly waits for a progress tick. Trial watches have the same cap.
	maxLookups = 64
	// maxCached is the same for lists of one namespace from a watch cache. Each waits 100 ms for that tick.
	maxCached = 128
)

var errQueueWait = apierrors.NewTooManyRequests("pawl: the request has waited a minute behind others for a quorum read; try again later", 1)

// A ListLimit caps the lists that pawl has turned into quorum lists, so that a
// crowd queues here and not in etcd. Each resource has a share of its own, so
// one that is broken cannot hold up the others. Users take turns.
type ListLimit struct {
	each int
	all  *FairQueue[string]
	// fromCache reports whether the apiservers answer a resource's quorum lists from their watch caches.
	fromCache func(schema.GroupResource) bool

	mu     sync.Mutex
	queues map[queueKey]*queue // only those in use
}

type queueKey struct {
	resource schema.GroupResource
	work     work
}

// A work is a kind of request that queues apart from the others.
type work int

const (
	scan work = iota // of etcd, which alone also counts toward the cap on all resources
	lookup
	cachedNamespace
	cachedWhole
	trial
)

func (l *ListLimit) keyOf(scope Scope) queueKey {
	switch resource := scope.Resource.GroupResource(); {
	case scope.Namespace != "" && scope.Name != "":
		return queueKey{resource, lookup}
	case !l.fromCache(resource):
		return queueKey{resource, scan}
	case scope.Namespace != "":
		return queueKey{resource, cachedNamespace}
	default:
		return queueKey{resource, cachedWhole}
	}
}

func (l *ListLimit) turns(w work) int {
	switch w {
	case scan, cachedWhole:
		return l.each
	case cachedNamespace:
		return maxCached
	default:
		return maxLookups
	}
}

type queue struct {
	*FairQueue[string]
	lists int
}

// NewListLimit returns a limit of so many lists for each resource, and in all.
func NewListLimit(each, all int, fromCache func(schema.GroupResource) bool) *ListLimit {
	return &ListLimit{each: each, all: NewFairQueue[string](all), fromCache: fromCache, queues: map[queueKey]*queue{}}
}

// Acquire waits for a user's turn to list a scope.
func (l *ListLimit) Acquire(ctx context.Context, user string, scope Scope) (release func(), err error) {
	return l.acquire(ctx, user, l.keyOf(scope))
}

// AcquireTrial waits for a user's turn to send a trial watch.
func (l *ListLimit) AcquireTrial(ctx context.Context, user string, resource schema.GroupResource) (release func(), err error) {
	return l.acquire(ctx, user, queueKey{resource, trial})
}

func (l *ListLimit) acquire(ctx context.Context, user string, key queueKey) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxQueueWait, errQueueWait)
	defer cancel()
	q := l.join(key)
	ofResource, err := q.Acquire(ctx, user)
	if err != nil {
		l.leave(key, q)
		return nil, err
	}
	release = func() {
		ofResource()
		l.leave(key, q)
	}
	if key.work != scan {
		return release, nil
	}
	ofAll, err := l.all.Acquire(ctx, user)
	if err != nil {
		release()
		return nil, err
	}
	return func() {
		ofAll()
		ofResource()
		l.leave(key, q)
	}, nil
}

// Waits reports whether a user's list of a scope would queue behind others of the same user.
func (l *ListLimit) Waits(user string, scope Scope) bool {
	key := l.keyOf(scope)
	l.mu.Lock()
	q := l.queues[key]
	l.mu.Unlock()
	return q != nil && q.Waits(user) || l.all.Waits(user)
}

func (l *ListLimit) join(key queueKey) *queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[key]
	if q == nil {
		q = &queue{FairQueue: NewFairQueue[string](l.turns(key.work))}
		l.queues[key] = q
	}
	q.lists++
	return q
}

func (l *ListLimit) leave(key queueKey, q *queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q.lists--; q.lists == 0 {
		delete(l.queues, key)
	}
}
