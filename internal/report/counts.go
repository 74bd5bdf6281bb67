package report

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/session"
)

// maxUnprotected bounds the resources named as unprotected. Further ones are counted as "other".
const maxUnprotected = 256

// counts are totals since pawl started. Unlike a session's, they are never forgotten.
type counts struct {
	session.Counts

	mu          sync.Mutex
	unprotected map[unprotectedKey]uint64
	moves       map[string]uint64
}

type unprotectedKey struct{ resource, reason string }

func (o *Outcome) addTo(c *session.Counts) {
	c.Reads.Add(1)
	if o.Served == Upgraded {
		c.Upgraded.Add(1)
	} else if o.WouldUpgrade {
		c.WouldUpgrade.Add(1)
	}
	if o.Stale {
		c.Stale.Add(1)
	}
}

func (c *counts) addUnprotected(resource, reason string) (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := unprotectedKey{resource, reason}
	if c.unprotected[key] == 0 && len(c.unprotected) >= maxUnprotected {
		key.resource = "other"
	}
	c.unprotected[key]++
	return c.unprotected[key] == 1
}

func (c *counts) addMove(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moves[reason]++
}

func (c *counts) describe(s *pawlv1.GetStatusResponse) {
	s.Reads = c.Describe()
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
