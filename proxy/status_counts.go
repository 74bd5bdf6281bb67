package proxy

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// maxUnprotected bounds the resources named as unprotected. Further ones are counted as "other".
const maxUnprotected = 256

// counts are totals since pawl started. Unlike a session's, they are never forgotten.
type counts struct {
	reads, upgraded, wouldUpgrade, stale atomic.Uint64

	mu          sync.Mutex
	unprotected map[unprotectedKey]uint64
	moves       map[string]uint64
}

type unprotectedKey struct{ resource, reason string }

func (c *counts) addUnprotected(resource, reason string) (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := unprotectedKey{resource, reason}
	if c.unprotected[key] == 0 && len(c.unprotected) >= maxUnprotected {
		key.resource = "other"
	}
	return increment(&c.unprotected, key) == 1
}

func (c *counts) addMove(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	increment(&c.moves, reason)
}

func increment[K comparable](counts *map[K]uint64, key K) uint64 {
	if *counts == nil {
		*counts = map[K]uint64{}
	}
	(*counts)[key]++
	return (*counts)[key]
}

func (c *counts) describe(s *pawlv1.GetStatusResponse) {
	s.Reads = &pawlv1.ReadCounts{Total: c.reads.Load(), Upgraded: c.upgraded.Load(), WouldUpgrade: c.wouldUpgrade.Load(), Stale: c.stale.Load()}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(c.unprotected), func(a, b unprotectedKey) int {
		return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.reason, b.reason))
	}) {
		s.UnprotectedResources = append(s.UnprotectedResources,
			&pawlv1.UnprotectedResource{Resource: key.resource, Reason: key.reason, Requests: c.unprotected[key]})
	}
	for _, reason := range slices.Sorted(maps.Keys(c.moves)) {
		s.FeedMoves = append(s.FeedMoves, &pawlv1.FeedMoves{Reason: reason, Count: c.moves[reason]})
	}
}
