package cache

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Status describes the cache.
type Status struct {
	Memory, MemoryLimit int64
	Collections         []CollectionStatus
	Uncached            []Uncached
}

// CollectionStatus describes a cached collection. An empty Namespace stands for all.
type CollectionStatus struct {
	Resource          schema.GroupVersionResource
	Namespace         string
	Encoding          wire.Encoding
	Objects, Watchers int
	Memory            int64
	Revision          consistency.Revision
	// Proved is when the last proof began, and Proof its kind: list, feed, witness or reference.
	Proved       time.Time
	Proof        string
	Hits, Misses uint64
	// WitnessError says why a configured witness is not in use.
	WitnessError string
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
	for _, col := range c.list() {
		if shown := col.snapshot.Load(); shown != nil {
			status.Collections = append(status.Collections, col.status(shown))
		}
	}
	slices.SortFunc(status.Collections, func(a, b CollectionStatus) int {
		return cmp.Or(cmp.Compare(a.Resource.String(), b.Resource.String()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Encoding, b.Encoding))
	})
	return status
}

func (c *Collection) status(shown *snapshot) CollectionStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := CollectionStatus{
		Resource: c.key.Resource, Namespace: c.key.Namespace, Encoding: c.key.Encoding,
		Objects: shown.store.len(), Watchers: len(c.fanout.watches), Memory: c.memory, Revision: shown.revision,
		Proved: shown.proof.Begun, Proof: shown.proof.Kind, Hits: c.hits.Load(), Misses: c.misses.Load(),
	}
	if c.proving.witnessErr != nil {
		status.WitnessError = c.proving.witnessErr.Error()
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
