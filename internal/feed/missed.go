package feed

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// maxEventProbes keeps one resource's short watches within the 100 streams of a connection.
	maxEventProbes = 32
	// ownRetry is how long pawl's own credential rests after it failed to watch a resource.
	ownRetry = 10 * time.Minute
)

// An eventProbe looks for events in one scope, after a revision.
type eventProbe struct {
	prober
	from consistency.Revision
	// wide is set if it covers all namespaces with pawl's own credential.
	wide bool
}

// eventProbes returns as few as cover the members that may lack something between have and a peer.
func (g *group) eventProbes(c feedSet, have consistency.Revision, best peer) []eventProbe {
	scopes := map[upstream.Scope]eventProbe{}
	oldest := best.revision
	for _, m := range c {
		from := max(m.cleared(), have)
		if from >= best.revision || m.ctx.Err() != nil {
			continue
		}
		l, ok := scopes[m.spec.Scope]
		if !ok {
			l.from = from
		}
		if !ok || l.keptWaiting() {
			l.prober = m.prober()
		}
		l.from, oldest = min(l.from, from), min(oldest, from)
		scopes[m.spec.Scope] = l
	}
	each := slices.Collect(maps.Values(scopes))
	if i := slices.IndexFunc(each, func(l eventProbe) bool { return l.scope.Namespace == "" && l.scope.Name == "" && !l.keptWaiting() }); i >= 0 {
		return []eventProbe{{prober: each[i].prober, from: oldest}}
	}
	if len(each) > 1 && int64(g.tracker.now()) > g.narrowUntil.Load() {
		own := prober{ctx: each[0].ctx, group: g, scope: upstream.Scope{Resource: each[0].scope.Resource}, credential: identity.Own()}
		return []eventProbe{{prober: own, from: oldest, wide: true}}
	}
	return each
}

// look leaves out events that are newer than the peer's probe: they have had no time to arrive.
func (l eventProbe) look(best peer) (watchResult, error) {
	seen, err := l.shortWatch(best, l.from)
	if l.noteWait(err); err != nil && l.wide && l.ctx.Err() == nil {
		// Whatever the cause, the callers' credentials will do.
		l.group.narrowUntil.Store(int64(l.group.tracker.now() + ownRetry))
	}
	if seen.event > best.revision {
		seen.event = 0
	}
	return seen, err
}

// compare decides whether a set lags behind a peer whose history starts too
// late to say, as after a restart. It returns the revision that is lacking, or 0.
func (l eventProbe) compare(c feedSet, best peer) (consistency.Revision, error) {
	theirs, err := l.summarize(best)
	if err != nil {
		return 0, err
	}
	ours, err := l.summarize(peer{link: c[0].stream.Link, revision: 1})
	if err != nil || ours == theirs {
		return 0, err
	}
	// A write since the peer's probe also makes them differ.
	if have, err := c.refresh(0); err != nil || have >= best.revision {
		return 0, err
	}
	return best.revision, nil
}

// quiet reports whether one request shows that a peer is ahead only in its revision, and not by an event.
func (g *group) quiet(c feedSet, best peer) bool {
	eventProbes := g.eventProbes(c, 0, best)
	if len(eventProbes) != 1 {
		return false
	}
	seen, err := eventProbes[0].look(best)
	return err == nil && !seen.expired && seen.event == 0
}

// firstMissed returns an event after have that a peer holds and the set may need, or 0.
func (g *group) firstMissed(c feedSet, best peer, have consistency.Revision) (consistency.Revision, error) {
	var missed atomic.Uint64
	var looks errgroup.Group
	looks.SetLimit(maxEventProbes)
	for _, l := range g.eventProbes(c, have, best) {
		looks.Go(func() error {
			if missed.Load() > 0 {
				return nil
			}
			seen, err := l.look(best)
			if seen.expired {
				seen.event, err = l.compare(c, best)
			}
			missed.CompareAndSwap(0, uint64(seen.event))
			return err
		})
	}
	err := looks.Wait()
	return consistency.Revision(missed.Load()), err
}
