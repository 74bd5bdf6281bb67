package feed

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// twinLead is how far a twin may be ahead of the feeds before a round begins. The round has its own lagGrace.
	twinLead = 250 * time.Millisecond
	// A twin with more events than these costs the apiserver more than rounds do.
	busyPerSecond, busyBurst = 5, 100
	// twinPause is how long a twin that failed, or was busy, is not opened again.
	twinPause = 30 * time.Second
)

var errBusy = errors.New("the resource is busy")

// A twin is a metadata-only watch of a group's resource, on another upstream than some of its feeds or, behind a single
// address, on another link. What it shows only starts a round, which decides. So it needs no Vet.
type twin struct {
	scope  upstream.Scope
	ctx    context.Context // ends with the twin, and at the latest with the feed whose credential it has
	stop   context.CancelFunc
	opened chan struct{}
	shown  atomic.Uint64 // its start, and then the latest event that is over twinLead old
	failed atomic.Int64  // when, if it did
}

// keepTwins opens the twins that the feeds lack, and closes those that they do not need.
func (g *group) keepTwins(sets []feedSet) {
	// One probe must cover every feed.
	covers := g.eventProbes(slices.Concat(sets...), 0, peer{revision: math.MaxUint64})
	var wanted []*upstream.Upstream
	if len(covers) == 1 {
		wanted = slices.DeleteFunc(g.tracker.pool.Ready(), func(u *upstream.Upstream) bool { return u.HTTP1() || !g.mayMoveTo(u, sets) })
	}
	for u, t := range g.twins {
		paused := t.failed.Load() > 0 && g.tracker.now()-time.Duration(t.failed.Load()) < twinPause
		if !paused && (t.ctx.Err() != nil || !slices.Contains(wanted, u) || !t.scope.Covers(covers[0].scope)) {
			t.stop()
			delete(g.twins, u)
		}
	}
	// A twin that is slow to open must not hold up the round that stands in for it.
	opening, cancel := context.WithTimeout(g.tracker.life, twinLead)
	defer cancel()
	covered := len(wanted) > 0
	for _, u := range wanted {
		if g.twins[u] == nil {
			g.twins[u] = g.startTwin(u, covers[0], reachedByAll(sets))
			select {
			case <-g.twins[u].opened:
			case <-opening.Done():
			}
		}
		covered = covered && g.twins[u].isOpen()
	}
	g.covered.Store(covered)
}

// reachedByAll returns the highest revision up to which no set's apiserver lacks anything.
func reachedByAll(sets []feedSet) consistency.Revision {
	reached := consistency.Revision(math.MaxUint64)
	for _, c := range sets {
		cleared := reached
		for _, m := range c {
			cleared = min(cleared, m.cleared())
		}
		reached = min(reached, max(cleared, c.heard()))
	}
	return reached
}

// behindTwins reports whether some feed's apiserver may lack what a twin has shown.
func (g *group) behindTwins(sets []feedSet) bool {
	for _, t := range g.twins {
		if anyNeeds(sets, consistency.Revision(t.shown.Load())) {
			return true
		}
	}
	return false
}

func (g *group) startTwin(at *upstream.Upstream, as eventProbe, from consistency.Revision) *twin {
	t := &twin{scope: as.scope, opened: make(chan struct{})}
	// The feed's own context would have the twin's events counted as memory that the feed's client holds.
	t.ctx, t.stop = context.WithCancel(g.tracker.life)
	unlink := context.AfterFunc(as.ctx, t.stop)
	t.shown.Store(uint64(from))
	go func() {
		defer t.stop()
		defer unlink()
		began := time.Now()
		req := Spec{Scope: as.scope, Header: metadataOnly, Credential: as.credential}.Request(from, 0)
		req.Twin = true
		err := t.watch(at, req, g.twinned)
		if t.ctx.Err() != nil || errors.Is(err, io.EOF) && time.Since(began) > twinPause {
			// The feed has ended, or the apiserver's own timeout has come. Another twin can take over.
			time.AfterFunc(twinLead, func() { signal(g.twinned) })
			return
		}
		t.failed.Store(int64(g.tracker.now()))
		g.wakeIfResting()
	}()
	return t
}

// watch returns why the twin ended.
func (t *twin) watch(at *upstream.Upstream, req *upstream.Request, wake chan<- struct{}) error {
	resp, err := at.Ask(t.ctx, req)
	if err != nil {
		return err
	}
	if err := apiclient.ErrorOf(resp); err != nil {
		return err
	}
	defer resp.Body.Close()
	close(t.opened)
	for events, quiet := apiclient.EventsOf(resp), rate.NewLimiter(busyPerSecond, busyBurst); ; {
		event, err := events.Next()
		revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
		switch {
		case err != nil:
			return err
		case !ordered:
			return errInconclusive
		case !quiet.Allow():
			return errBusy
		case event.Type != watch.Bookmark:
			time.AfterFunc(twinLead, func() {
				t.show(revision)
				signal(wake)
			})
		}
	}
}

// show only ever raises shown, since timers that are due together run in any order.
func (t *twin) show(revision consistency.Revision) {
	for shown := t.shown.Load(); shown < uint64(revision) && !t.shown.CompareAndSwap(shown, uint64(revision)); {
		shown = t.shown.Load()
	}
}

func (t *twin) isOpen() bool {
	select {
	case <-t.opened:
		return t.ctx.Err() == nil
	default:
		return false
	}
}
