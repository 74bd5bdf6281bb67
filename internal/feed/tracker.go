package feed

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// probeInterval, the probes of a round and a move must fit well inside 10 s. It sets what idle watches cost.
	probeInterval = 5 * time.Second
	// probeStep groups the rounds of several resources. Waking an idle apiserver costs more than a probe does.
	probeStep = probeInterval / 4
	// hurriedPause separates the rounds that late events bring forward.
	hurriedPause = 500 * time.Millisecond
	// maxSideWatches bounds the side watches that are open at once.
	maxSideWatches = 256
	// historyProbesPerSecond is for all resources together: a restart shows in any of them.
	historyProbesPerSecond = 1
)

// OnMove is told of each change of a feed's stream. It must not block.
type OnMove func(resource schema.GroupResource, from, to *upstream.Upstream, reason Reason)

// A Tracker opens feeds and keeps them live. A stalled watch looks like an idle
// one, so it probes each watched resource, however many feeds that has.
type Tracker struct {
	pool        *upstream.Pool
	onMove      OnMove
	began       time.Time
	sideWatches *upstream.FairQueue[identity.Key]

	historyProbes *rate.Limiter
	historyLost   atomic.Int64 // when a peer was last found to lack a feed's history

	mu     sync.Mutex
	groups map[schema.GroupResource]*group
}

// A group is the feeds of one resource. Its goroutine ends with its last feed.
type group struct {
	tracker  *Tracker
	resource schema.GroupResource
	stop     context.CancelFunc
	hurry    chan struct{}

	unnamespaced atomic.Bool  // the resource has no namespaces
	narrowUntil  atomic.Int64 // before then, pawl's own credential is not tried again
	// keptWaiting is the latest credential whose probe was throttled or got no answer.
	keptWaiting atomic.Pointer[identity.Key]
	// missed is the latest event that an apiserver was found to lack. It belongs to the goroutine.
	missed consistency.Revision

	// Guarded by the tracker's lock.
	feeds   map[*Feed]struct{}
	written consistency.Revision // the latest event that traffic has shown since the last round
	late    consistency.Revision // the same, of those that a client has waited for in vain
}

// NewTracker returns a Tracker.
func NewTracker(pool *upstream.Pool, onMove OnMove) *Tracker {
	return &Tracker{
		pool: pool, onMove: onMove, began: time.Now(), groups: map[schema.GroupResource]*group{},
		sideWatches: upstream.NewFairQueue[identity.Key](maxSideWatches), historyProbes: rate.NewLimiter(historyProbesPerSecond, 3),
	}
}

// Saw records that an object of a resource was written at a revision. A watch
// cache that does not get there is behind, even with no other to compare it to.
func (t *Tracker) Saw(resource schema.GroupResource, revision consistency.Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[resource]; g != nil {
		g.written = max(g.written, revision)
	}
}

// Late says that a client has waited in vain for an event, whose revision is 0 if it is not known. The resource is probed
// at once, and an apiserver that lacks the event gets no grace if another has it.
func (t *Tracker) Late(resource schema.GroupResource, revision consistency.Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[resource]; g != nil {
		g.written, g.late = max(g.written, revision), max(g.late, revision)
		select {
		case g.hurry <- struct{}{}:
		default:
		}
	}
}

func (t *Tracker) add(f *Feed) {
	resource := f.spec.Scope.Resource.GroupResource()
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.group = t.groups[resource]; f.group == nil {
		ctx, stop := context.WithCancel(context.Background())
		f.group = &group{tracker: t, resource: resource, stop: stop, hurry: make(chan struct{}, 1), feeds: map[*Feed]struct{}{}}
		t.groups[resource] = f.group
		go f.group.run(ctx)
	}
	f.group.feeds[f] = struct{}{}
}

func (t *Tracker) remove(f *Feed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := f.group
	if delete(g.feeds, f); len(g.feeds) == 0 && t.groups[g.resource] == g {
		g.stop()
		delete(t.groups, g.resource)
	}
}

func (g *group) run(ctx context.Context) {
	// Resources that are first watched together must not all be probed together for ever.
	next := g.tracker.now() + probeInterval - rand.N(probeInterval/2) //nolint:gosec // Jitter.
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(next.Truncate(probeStep)-g.tracker.now(), probeInterval/6-hurriedPause)):
		case <-g.hurry:
		}
		next = g.tracker.now() + probeInterval
		g.round(ctx)
		sleep(ctx, hurriedPause)
	}
}

// round probes once.
func (g *group) round(ctx context.Context) {
	g.tracker.mu.Lock()
	feeds, written, late := slices.Collect(maps.Keys(g.feeds)), g.written, g.late
	g.written, g.late = 0, 0
	g.tracker.mu.Unlock()

	sets := byApiserver(feeds, g.tracker.pool.Shared())
	peers := g.peers(sets)
	var work sync.WaitGroup
	work.Go(func() { g.moveLagging(ctx, sets, peers, written, late) })
	needed := g.revisionToMove(slices.Concat(sets...), peers)
	for _, c := range sets {
		work.Go(func() { c.startSideWatches(needed) })
	}
	work.Wait()
}

// mayAskForHistory lets every resource ask once one has found an apiserver restarted.
func (t *Tracker) mayAskForHistory() bool {
	lost := time.Duration(t.historyLost.Load())
	return lost > 0 && t.now()-lost < 2*probeInterval || t.historyProbes.Allow()
}

// retire gives up a link that lacks history which another has. Behind a single
// address such links never fill up, and would come to take all of a route's attempts.
func (t *Tracker) retire(link *upstream.Link) {
	if t.pool.Shared() {
		link.Retire()
	}
}

// now is a monotonic time, above 0, that fits an atomic integer.
func (t *Tracker) now() time.Duration { return time.Since(t.began) + 1 }

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
