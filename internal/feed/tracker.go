package feed

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// probeInterval, a probe, a look at the missed event and lagGrace must fit well inside 10 s.
	probeInterval = 3 * time.Second
	// maxRechecks bounds the side watches that are open at once.
	maxRechecks = 256
)

// A Move is a feed's change of stream.
type Move struct {
	Resource schema.GroupResource
	From, To *upstream.Upstream
	Reason   Reason
}

// A Tracker opens feeds and keeps them live. A stalled watch looks like an idle
// one, so it probes each watched resource, however many feeds that has.
type Tracker struct {
	pool     *upstream.Pool
	onMove   func(Move)
	began    time.Time
	rechecks chan struct{}

	mu     sync.Mutex
	groups map[schema.GroupResource]*group
}

// A group is the feeds of one resource. Its goroutine ends with its last feed.
type group struct {
	stop context.CancelFunc

	// Guarded by the tracker's lock.
	feeds  map[*Feed]struct{}
	newest consistency.Revision // the latest event that traffic has shown since the last round
}

// NewTracker returns a Tracker. onMove, if not nil, is told of each move and must not block.
func NewTracker(pool *upstream.Pool, onMove func(Move)) *Tracker {
	return &Tracker{
		pool: pool, onMove: onMove, began: time.Now(),
		rechecks: make(chan struct{}, maxRechecks), groups: map[schema.GroupResource]*group{},
	}
}

// Saw records that an object of a resource was written at a revision. A watch
// cache that does not get there is behind, even with no other to compare it to.
func (t *Tracker) Saw(resource schema.GroupResource, revision consistency.Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[resource]; g != nil {
		g.newest = max(g.newest, revision)
	}
}

// Len returns the number of open feeds.
func (t *Tracker) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := 0
	for _, g := range t.groups {
		n += len(g.feeds)
	}
	return n
}

func (t *Tracker) add(f *Feed) {
	resource := f.spec.Scope.Resource.GroupResource()
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.groups[resource]
	if g == nil {
		ctx, stop := context.WithCancel(context.Background())
		g = &group{stop: stop, feeds: map[*Feed]struct{}{}}
		t.groups[resource] = g
		go t.probe(ctx, resource, g)
	}
	g.feeds[f] = struct{}{}
}

func (t *Tracker) remove(f *Feed) {
	resource := f.spec.Scope.Resource.GroupResource()
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[resource]; g != nil {
		delete(g.feeds, f)
		if len(g.feeds) == 0 {
			g.stop()
			delete(t.groups, resource)
		}
	}
}

func (t *Tracker) probe(ctx context.Context, resource schema.GroupResource, g *group) {
	lag := lagProbe{pool: t.pool, resource: resource}
	// Resources that are first watched together must not be probed together for ever.
	wait := probeInterval - rand.N(probeInterval/2) //nolint:gosec // Jitter.
	for sleep(ctx, wait) {
		began := time.Now()
		t.mu.Lock()
		feeds, newest := slices.Collect(maps.Keys(g.feeds)), g.newest
		g.newest = 0
		t.mu.Unlock()

		lag.round(ctx, feeds, newest)
		for _, f := range feeds {
			t.recheck(f)
		}
		wait = max(probeInterval-time.Since(began), probeInterval/6)
	}
}

func (t *Tracker) moved(move Move) {
	if t.onMove != nil {
		t.onMove(move)
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
