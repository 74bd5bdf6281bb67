package cache

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// A collection is busy once it has been read busyReads times, each within busyGap of the last.
	busyReads = 3
	busyGap   = time.Minute

	maxCollections = 256
	maxCandidates  = 4096
)

// A candidate is a collection that is read and not cached.
type candidate struct {
	reads    int
	lastRead time.Time
	// cause is why the last attempt ended. The next waits until retryAt.
	cause   error
	retryAt time.Time
	// failures counts the fills in a row that failed.
	failures int
}

// A naming is a resource that the user asked to have cached.
type naming struct{ namespaced bool }

// Name has a resource cached in all namespaces from its first read on, and kept when idle. Where that fails, each
// namespace is cached from its first read on, within the bounds of any other collection.
func (c *Cache) Name(resource schema.GroupResource, namespaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.named[resource] = naming{namespaced: namespaced}
}

// Find returns the collection that could answer a request, or nil. It counts the request, and starts
// to fill a collection that has become busy. It calls allowed only when that decides the result, so
// that a cold read costs no access review and a caller without rights starts no work.
func (c *Cache) Find(req *Request, allowed func() bool) *Collection {
	c.mu.RLock()
	col := c.covering(req)
	c.mu.RUnlock()
	if col != nil {
		if !allowed() {
			return nil
		}
		return col
	}
	if key, busy := c.count(req); busy && allowed() {
		return c.start(key)
	}
	return nil
}

// covering returns the widest collection that holds all of a request's objects.
func (c *Cache) covering(req *Request) *Collection {
	everywhere := req.key
	everywhere.Namespace = ""
	if col := c.collections[everywhere]; col != nil && (req.key.Namespace == "" || col.namespaced.Load()) {
		return col
	}
	return c.collections[req.key]
}

// count records a read, and reports whether to fill a collection for it.
func (c *Cache) count(req *Request) (Key, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, resource := time.Now(), req.key.Resource.GroupResource()
	naming, named := c.named[resource]
	if !named && (!c.config.Auto || resource == secrets) {
		return Key{}, false
	}
	if everywhere := (Key{Resource: req.key.Resource, Encoding: req.key.Encoding}); naming.namespaced && req.key.Namespace != "" {
		if wide := c.candidates[everywhere]; wide == nil || wide.retryAt.Before(now) {
			return everywhere, true
		}
	}
	cand := c.candidate(req.key)
	if now.Sub(cand.lastRead) > busyGap {
		cand.reads = 0
	}
	cand.reads, cand.lastRead = cand.reads+1, now
	return req.key, (named || cand.reads >= busyReads) && !now.Before(cand.retryAt)
}

func (c *Cache) candidate(key Key) *candidate {
	if cand := c.candidates[key]; cand != nil {
		return cand
	}
	if len(c.candidates) >= maxCandidates {
		for evicted := range c.candidates {
			delete(c.candidates, evicted)
			break
		}
	}
	c.candidates[key] = &candidate{}
	return c.candidates[key]
}

var errTooMany = errors.New("too many collections are cached; to hold all its namespaces as one, name the resource in --cache and let pawl list and watch it cluster-wide")

// permanent reports whether a collection is started however many there are, and kept when idle. The names in --cache
// bound these. Nothing bounds the namespaces that clients read.
func permanent(key Key, named bool) bool { return named && key.Namespace == "" }

// start returns the collection of a key, starting it if need be, or nil.
func (c *Cache) start(key Key) *Collection {
	c.mu.Lock()
	defer c.mu.Unlock()
	if col := c.collections[key]; col != nil || c.life.Err() != nil {
		return col
	}
	naming, named := c.named[key.Resource.GroupResource()]
	if !permanent(key, named) && len(c.collections) >= maxCollections {
		cand := c.candidate(key)
		cand.cause, cand.retryAt = errTooMany, time.Now().Add(busyGap)
		return nil
	}
	col, ctx := newCollection(c, key, named)
	col.failures = c.candidate(key).failures
	col.namespaced.Store(naming.namespaced || key.Namespace != "")
	c.collections[key] = col
	c.running.Go(func() { col.run(ctx) })
	return col
}

// forget removes a collection that has ended. If it is still read, it will be filled again.
func (c *Cache) forget(col *Collection, filled bool, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.collections, col.key)
	if errors.Is(cause, errIdle) {
		delete(c.candidates, col.key)
		return
	}
	now, failures := time.Now(), col.failures+1
	if filled || errors.Is(cause, errNewEpoch) {
		failures = 0
	}
	*c.candidate(col.key) = candidate{
		reads: busyReads, lastRead: now, cause: cause, retryAt: now.Add(backoff(cause, failures)), failures: failures,
	}
}

// Shareable reports whether every caller who may list a resource gets the same answer, which an
// aggregated API does not promise, and whether that answer may be held in memory.
func (c *Cache) Shareable(resource schema.GroupVersionResource) bool {
	if resource.GroupResource() == secrets || Never(resource.GroupResource()) {
		return false
	}
	return c.config.BuiltIn(resource.Group) || slices.ContainsFunc(c.list(), func(col *Collection) bool {
		return col.key.Resource == resource && col.snapshot.Load() != nil
	})
}
