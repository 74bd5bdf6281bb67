package cache

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// Status describes the cache.
type Status struct {
	Memory, MemoryLimit int64
	Collections         []*pawlv1.CachedCollection
	Uncached            []Uncached
}

// Uncached is a busy or named collection that is not cached.
type Uncached struct {
	Resource, Namespace, Reason string
	// Permission is set if the reason is one that pawl lacks, such as "list on pods cluster-wide".
	Permission string
}

// Status describes the cache, in order of resource and namespace.
func (c *Cache) Status() Status {
	status := Status{Memory: c.memory.Load(), MemoryLimit: c.config.Memory, Uncached: c.uncached()}
	collections := c.list()
	slices.SortFunc(collections, func(a, b *Collection) int {
		return cmp.Or(cmp.Compare(a.key.Resource.String(), b.key.Resource.String()),
			cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Encoding, b.key.Encoding))
	})
	for _, col := range collections {
		if shown := col.snapshot.Load(); shown != nil {
			status.Collections = append(status.Collections, col.status(shown))
		}
	}
	return status
}

func (c *Collection) status(shown *snapshot) *pawlv1.CachedCollection {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := &pawlv1.CachedCollection{
		Resource: c.key.Resource.GroupResource().String(), Version: c.key.Resource.Version, Namespace: c.key.Namespace, Encoding: c.key.Encoding.String(),
		Objects: uint32(shown.store.len()), Watchers: uint32(len(c.fanout.watches)), Bytes: uint64(c.memory), Revision: uint64(shown.revision),
		Proved: timestamppb.New(shown.proof.Begun), Proof: shown.proof.Kind, Hits: c.hits.Load(), Misses: c.misses.Load(),
	}
	if c.proving.witnessErr != nil {
		status.WitnessProblem = c.proving.witnessErr.Error()
	}
	return status
}

func (c *Cache) uncached() (all []Uncached) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for key, cand := range c.candidates {
		if col := c.collections[key]; cand.cause != nil && time.Since(cand.lastRead) < idleAfter && (col == nil || col.snapshot.Load() == nil) {
			all = append(all, Uncached{
				Resource: key.Resource.GroupResource().String(), Namespace: key.Namespace,
				Reason: cand.cause.Error(), Permission: missingPermission(cand.cause),
			})
		}
	}
	slices.SortFunc(all, func(a, b Uncached) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Reason, b.Reason))
	})
	return slices.Compact(all)
}
