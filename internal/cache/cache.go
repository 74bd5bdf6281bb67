// Package cache answers gets, lists and watches from the bytes that an apiserver sent.
//
// A [Collection] is one resource, in one namespace or all, in one encoding. It is filled by a quorum
// list and follows a feed. Readers take a copy-on-write snapshot and never block the feed. A
// collection serves a read only under a proof that it held everything committed before some moment.
//
// The cache only makes things faster. Whatever it cannot answer exactly it declines, and the caller
// forwards it. The caller also authorizes every answer.
package cache

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/share"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/internal/witness"
)

// A Source reaches the apiservers with pawl's own credential.
type Source interface {
	// Get makes a quorum read of a collection or, given a name, of one of its objects. An answer other than success
	// is an *apiclient.Error.
	Get(ctx context.Context, key Key, name, query, accept string) (*Response, error)
	// Follow delivers a collection's events after a revision, and bookmarks, until it cannot. They may be late while
	// unread reports true.
	Follow(ctx context.Context, key Key, from consistency.Revision, deliver func(wire.Event) error, unread func() bool) error
	// Stalled reports whether pawl's own requests are already known to get no answer.
	Stalled(key Key) bool
}

// A Response is an apiserver's answer. Its Body must be closed.
type Response struct {
	*upstream.Response
	// Saw is told of each item of a list, and then Listed of its revision. An error from Listed
	// means that the list must not be used.
	Saw    func(wire.Meta)
	Listed func(consistency.Revision) error
}

// Config says what to cache and how. Every field but Witness is required.
type Config struct {
	// Auto caches any collection that is read repeatedly. See also [Cache.Name].
	Auto bool
	// Memory bounds the bytes held.
	Memory int64
	// MaxStaleness is how long a proof lets a collection count as fresh.
	MaxStaleness time.Duration
	Source       Source
	// BuiltIn reports whether kube-apiserver itself defines an API group.
	BuiltIn func(group string) bool
	Witness *witness.Witness
	Log     *slog.Logger
}

// A Key identifies a collection. An empty Namespace stands for all.
type Key struct {
	Resource  schema.GroupVersionResource
	Namespace string
	Encoding  wire.Encoding
}

// Scope returns the part of the resource that the collection holds.
func (k Key) Scope() upstream.Scope {
	return upstream.Scope{Resource: k.Resource, Namespace: k.Namespace}
}

// A Cache holds collections within a memory bound.
type Cache struct {
	config Config
	memory atomic.Int64
	// sharing holds the forwarded lists that are under way.
	sharing share.Queues[string, sharedList]

	life    context.Context // Collections are started by requests, and outlive them.
	stop    context.CancelFunc
	running sync.WaitGroup

	mu           sync.RWMutex
	collections  map[Key]*Collection
	candidates   map[Key]*candidate
	named        map[schema.GroupResource]naming
	endedObjects []heldObjects // of collections that ended lately
	diverged     map[schema.GroupResource]divergence
}

const (
	idleAfter         = 5 * time.Minute  // how long an unread collection is kept
	restAfter         = 30 * time.Second // how long pawl spends requests on one
	referenceInterval = time.Minute      // the least time between routine reference lists
	bookmarkInterval  = time.Minute      // between a watcher's bookmarks
	refillPause       = 2 * time.Second  // before a collection that ended is filled again
	// feedWait is how long readers wait for the feed to deliver what storage is known to hold.
	feedWait = 250 * time.Millisecond
	// lostAfter is when an event that has not come counts as lost. A feed has 10 s to get round a lagging apiserver.
	lostAfter = 12 * time.Second
)

// New returns an empty cache. Close it to stop its feeds.
func New(config Config) *Cache {
	life, stop := context.WithCancel(context.Background())
	return &Cache{
		config: config, life: life, stop: stop, sharing: share.Queues[string, sharedList]{Patience: maxTurnWait},
		collections: map[Key]*Collection{}, candidates: map[Key]*candidate{}, named: map[schema.GroupResource]naming{},
		diverged: map[schema.GroupResource]divergence{},
	}
}

// Close drops every collection and waits for their goroutines.
func (c *Cache) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}

// Reset drops the collections of the given resources at the start of a new epoch. Their watchers
// are told that their history is gone.
func (c *Cache) Reset(affected func(schema.GroupResource) bool) {
	for _, col := range c.list() {
		if affected(col.key.Resource.GroupResource()) {
			col.end(errNewEpoch)
		}
	}
	c.dropEnded(func(r heldObjects) bool { return affected(r.key.Resource.GroupResource()) })
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.diverged, func(resource schema.GroupResource, _ divergence) bool { return affected(resource) })
}

func (c *Cache) list() []*Collection {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.collections))
}
