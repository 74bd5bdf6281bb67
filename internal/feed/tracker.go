package feed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// ProbeInterval separates the rounds of a resource that does not rest. It, the probes of a round and a move must fit
	// well inside 10 s.
	ProbeInterval = 5 * time.Second
	// MaxRest leaves, of the 90 s in which a stall must be found, one ProbeInterval and a round.
	MaxRest = 80 * time.Second
	// maxSideWatches bounds the side watches that are open at once.
	maxSideWatches = 256
	// historyProbesPerSecond is for all resources together: a restart shows in any of them.
	historyProbesPerSecond = 1
)

// Options configure a Tracker.
type Options struct {
	// Rest is how long a quiet resource may go without a probe, from ProbeInterval to MaxRest.
	Rest time.Duration
	// Domain names a resource's storage. The watch caches of one apiserver that share it also lag together.
	Domain func(schema.GroupResource) string
	// OnMove is told of each change of a feed's stream. It must not block.
	OnMove func(resource schema.GroupResource, from, to *upstream.Upstream, reason Reason)
}

// A Tracker opens feeds and keeps them live. A stalled watch looks like an idle one, so each watched resource, however
// many feeds it has, is either probed in rounds (group.go, lag.go) or rests while a twin watches it (twin.go, rest.go).
type Tracker struct {
	Options
	pool        *upstream.Pool
	began       time.Time
	sideWatches *upstream.FairQueue[identity.Key]

	historyProbes *rate.Limiter
	historyLost   atomic.Int64 // when a peer was last found to lack a feed's history
	sampled       atomic.Pointer[map[place]*sampled]

	life    context.Context // Groups are started by requests, and outlive them.
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	groups map[schema.GroupResource]*group
}

// NewTracker returns a Tracker, which must be Run.
func NewTracker(pool *upstream.Pool, options Options) *Tracker {
	t := &Tracker{
		Options: options, pool: pool, began: time.Now(), groups: map[schema.GroupResource]*group{},
		sideWatches: upstream.NewFairQueue[identity.Key](maxSideWatches), historyProbes: rate.NewLimiter(historyProbesPerSecond, 3),
	}
	t.life, t.stop = context.WithCancel(context.Background())
	t.sampled.Store(&map[place]*sampled{})
	return t
}

// Run looks after the resources that rest, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	for interval, work := range map[time.Duration]func(){sampleInterval: t.sample, ProbeInterval: t.lookForRestart} {
		t.running.Go(func() { wait.NonSlidingUntil(work, interval, ctx.Done()) })
	}
	<-ctx.Done()
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.running.Wait()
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
		signal(g.hurry)
	}
}

func (t *Tracker) add(f *Feed) {
	resource := f.spec.Scope.Resource.GroupResource()
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.group = t.groups[resource]; f.group == nil {
		g := newGroup(t, resource)
		f.group, t.groups[resource] = g, g
		if t.life.Err() == nil {
			t.running.Go(func() { g.run(t.life) })
		}
	}
	f.group.feeds[f] = struct{}{}
}

func (t *Tracker) remove(f *Feed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(f.group.feeds, f)
}

// removeIfEmpty ends a group that has no feed. It is not ended with its last feed, because a client whose watch has
// timed out is back in a moment.
func (t *Tracker) removeIfEmpty(g *group) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(g.feeds) == 0 {
		delete(t.groups, g.resource)
	}
	return len(g.feeds) == 0
}

func (t *Tracker) allGroups() []*group {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.groups))
}

// restarted reports whether an apiserver was lately found to lack a feed's history. Every resource then looks for itself.
func (t *Tracker) restarted() bool { return t.lately(time.Duration(t.historyLost.Load())) }

// lately reports whether a time, which may be 0 for never, is within the last two rounds.
func (t *Tracker) lately(at time.Duration) bool { return at > 0 && t.now()-at < 2*ProbeInterval }

func (t *Tracker) noteRestart() {
	known := t.restarted()
	if t.historyLost.Store(int64(t.now())); !known {
		for _, g := range t.allGroups() {
			g.wakeIfResting()
		}
	}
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

// signal wakes the receiver of a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
