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
	// probeStep groups the rounds of several resources. Waking an idle apiserver costs more than a probe does.
	probeStep = ProbeInterval / 4
	// roundPause separates any two rounds of a resource.
	roundPause = 500 * time.Millisecond
)

// A group is the feeds of one resource.
type group struct {
	tracker  *Tracker
	resource schema.GroupResource
	// hurry asks for a round now, and twinned for a look at what the twins have shown.
	hurry, twinned chan struct{}

	unnamespaced atomic.Bool  // the resource has no namespaces
	narrowUntil  atomic.Int64 // before then, pawl's own credential is not tried again
	// keptWaiting is the latest credential whose probe was throttled or got no answer.
	keptWaiting atomic.Pointer[identity.Key]
	// covered is set while twins watch for every feed, and resting if the latest round that was due was left out.
	covered, resting atomic.Bool
	probed           atomic.Int64 // when the latest round began

	// These belong to the goroutine. missed is the latest event that an apiserver was found to lack, last at lagged.
	missed consistency.Revision
	lagged time.Duration
	twins  map[*upstream.Upstream]*twin
	// twinRounds keeps events that the feeds' selectors leave out from costing more rounds than no twin would.
	twinRounds *rate.Limiter

	// lookedForRestart belongs to Tracker.lookForRestart.
	lookedForRestart time.Duration

	// Guarded by the tracker's lock.
	feeds   map[*Feed]struct{}
	written consistency.Revision // the latest event that traffic has shown since the last round
	late    consistency.Revision // the same, of those that a client has waited for in vain
}

func newGroup(t *Tracker, resource schema.GroupResource) *group {
	return &group{
		tracker: t, resource: resource, hurry: make(chan struct{}, 1), twinned: make(chan struct{}, 1),
		twins: map[*upstream.Upstream]*twin{}, twinRounds: rate.NewLimiter(rate.Every(ProbeInterval), 3), feeds: map[*Feed]struct{}{},
	}
}

func (g *group) run(ctx context.Context) {
	defer g.keepTwins(nil)
	// Resources that are first watched together must not all be probed together for ever.
	due := time.NewTimer(g.untilStep(ProbeInterval - rand.N(ProbeInterval/2))) //nolint:gosec // Jitter.
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
			if g.tracker.removeIfEmpty(g) {
				return
			}
			sets := g.sets()
			g.keepTwins(sets)
			if g.resting.Store(g.mayRest(sets)); g.resting.Load() {
				due.Reset(g.untilStep(ProbeInterval))
				continue
			}
		case <-g.twinned:
			sets := g.sets()
			if g.keepTwins(sets); !g.behindTwins(sets) || !g.twinRounds.Allow() {
				continue
			}
		case <-g.hurry:
		}
		due.Reset(g.untilStep(ProbeInterval))
		g.round(ctx)
		sleep(ctx, roundPause)
	}
}

// untilStep shortens a wait so that it ends at a probeStep.
func (g *group) untilStep(wait time.Duration) time.Duration {
	now := g.tracker.now()
	return (now + wait).Truncate(probeStep) - now
}

// sets returns the feeds that somebody reads, by apiserver.
func (g *group) sets() []feedSet {
	g.tracker.mu.Lock()
	feeds := slices.Collect(maps.Keys(g.feeds))
	g.tracker.mu.Unlock()
	return byApiserver(slices.DeleteFunc(feeds, func(f *Feed) bool { return f.spec.Unread != nil && f.spec.Unread() }))
}

// round probes once.
func (g *group) round(ctx context.Context) {
	g.probed.Store(int64(g.tracker.now()))
	g.tracker.mu.Lock()
	written, late := g.written, g.late
	g.written, g.late = 0, 0
	g.tracker.mu.Unlock()

	sets := g.sets()
	peers := g.peers(sets)
	var work sync.WaitGroup
	work.Go(func() { g.moveLagging(ctx, sets, peers, written, late) })
	needed := g.revisionToMove(slices.Concat(sets...), peers)
	for _, c := range sets {
		work.Go(func() { c.startSideWatches(needed) })
	}
	work.Wait()
}
