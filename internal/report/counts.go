package report

import (
	"cmp"
	"maps"
	"slices"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/session"
)

// maxUnprotected bounds the resources named as unprotected. Further ones are counted as "other".
const maxUnprotected = 256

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

func (r *Reporter) addUnprotected(resource, reason string) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := unprotectedKey{resource, reason}
	if r.unprotected[key] == 0 && len(r.unprotected) >= maxUnprotected {
		key.resource = "other"
	}
	r.unprotected[key]++
	return r.unprotected[key] == 1
}

func (r *Reporter) describeCounts(s *pawlv1.GetStatusResponse) {
	s.Reads, s.Writes = r.reads.Describe(), r.writes.Describe()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(r.unprotected), func(a, b unprotectedKey) int {
		return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.reason, b.reason))
	}) {
		s.UnprotectedResources = append(s.UnprotectedResources,
			&pawlv1.UnprotectedResource{Resource: key.resource, Reason: key.reason, Requests: r.unprotected[key]})
	}
	for _, reason := range slices.Sorted(maps.Keys(r.moves)) {
		s.FeedMoves = append(s.FeedMoves, &pawlv1.FeedMoves{Reason: reason, Count: r.moves[reason]})
	}
}
