package cache

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A Collection is the cached state of one Key.
type Collection struct {
	cache    *Cache
	key      Key
	named    bool
	failures int // of the fills before this one
	cancel   context.CancelFunc
	wake     chan struct{} // a proof is wanted
	gzips    gzipViews

	// Set by the fill, before the first snapshot.
	format   wire.Format
	warnings []string

	// snapshot is nil until the collection is filled, and again once it has ended.
	snapshot atomic.Pointer[snapshot]
	// namespaced is set once the resource is known to have namespaces.
	namespaced   atomic.Bool
	lastRead     atomic.Int64 // since started
	started      time.Time
	forwarding   atomic.Int32 // declined reads that are still being forwarded
	hits, misses atomic.Uint64

	mu      sync.Mutex
	store   *store
	feed    position
	history history
	fanout  fanout
	proving proving
	changed chan struct{} // if not nil, closed at the next change to anything above
	memory  int64
	ended   error
}

// A position is how far a feed has come.
type position struct {
	revision consistency.Revision
	events   int                  // delivered at revision
	complete consistency.Revision // no event at or below it is still to come
	moved    time.Time            // when the last event came
	// alone is set if no other event can share revision. Only deletions do: an apiserver writes one object at a time.
	alone bool
}

// has reports whether the feed has delivered everything before a revision, and so many events at it.
func (p position) has(revision consistency.Revision, events int) bool {
	return p.complete >= revision || p.revision == revision && p.events >= events
}

// A snapshot is a collection at one revision. It never changes.
type snapshot struct {
	store    *store
	revision consistency.Revision
	// The changes that the snapshot lacks are those from next on that are above complete. A reference
	// list can carry complete beyond the feed, which may yet deliver an object that came and went.
	next     uint64
	complete consistency.Revision
	proof    Proof
}

func newCollection(c *Cache, key Key, named bool) (*Collection, context.Context) {
	ctx, cancel := context.WithCancel(c.life)
	col := &Collection{cache: c, key: key, named: named, cancel: cancel, wake: make(chan struct{}, 1), started: time.Now()}
	col.fanout.lock = &col.mu
	col.gzips.views = map[string]*gzipView{}
	return col, ctx
}

// run fills the collection and keeps it current until it ends.
func (c *Collection) run(ctx context.Context) {
	prover := &prover{Collection: c}
	if err := prover.fill(ctx); err != nil {
		c.end(err)
		return
	}
	var feed sync.WaitGroup
	defer feed.Wait()
	from := c.position().revision
	feed.Go(func() { c.end(c.follow(ctx, from)) })
	c.end(prover.run(ctx))
}

// end drops the collection. Only the first cause counts.
func (c *Collection) end(cause error) {
	c.mu.Lock()
	if c.ended != nil {
		c.mu.Unlock()
		return
	}
	c.ended = cause
	last := c.snapshot.Swap(nil)
	c.cache.memory.Add(-c.memory)
	c.store, c.history, c.memory = nil, history{}, 0
	c.fanout.stop()
	c.notify()
	c.mu.Unlock()

	c.cancel()
	if errors.Is(cause, errDiverged) && last != nil {
		c.cache.noteDivergence(c.key.Resource.GroupResource(), last.revision)
	}
	c.cache.keepEnded(c, last, cause)
	c.cache.forget(c, last != nil, cause)
	level := slog.LevelInfo
	if errors.Is(cause, errDiverged) {
		level = slog.LevelWarn
	}
	if c.cache.life.Err() == nil {
		c.log(level, "not caching a collection", "cause", cause)
	}
}

func (c *Collection) log(level slog.Level, message string, attributes ...any) {
	c.cache.config.Log.With("path", c.key.Scope().Path(), "encoding", c.key.Encoding.String()).Log(c.cache.life, level, message, attributes...)
}

func (c *Collection) position() position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.feed
}

// unread returns how long ago the collection was last read. A watcher reads all the time.
func (c *Collection) unread() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.fanout.watches) > 0 {
		return 0
	}
	return time.Since(c.started) - time.Duration(c.lastRead.Load())
}

// resting reports whether the collection has gone unread for so long that it only follows its feed. Its next reader
// needs a proof in any case.
func (c *Collection) resting() bool { return c.unread() > max(restAfter, c.cache.config.MaxStaleness) }

// notify wakes all that await. The caller holds mu.
func (c *Collection) notify() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// await reports whether done, which it calls with mu held, became true within the given time and
// before the collection ended.
func (c *Collection) await(ctx context.Context, within time.Duration, done func() bool) bool {
	var expired <-chan time.Time
	for {
		c.mu.Lock()
		ended := c.ended != nil
		if ended || done() {
			c.mu.Unlock()
			return !ended
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()

		if expired == nil {
			expired = time.After(within)
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
