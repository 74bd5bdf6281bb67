package cache

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// divergedFor outlasts a client's pause between two watches. It must end: where storage stands still, a new list gives
// the same revision again.
const divergedFor = 2 * time.Minute

// A divergence is the revisions of a resource that a collection may have given out while it lacked an event.
type divergence struct {
	through consistency.Revision
	until   time.Time
}

func (c *Cache) noteDivergence(resource schema.GroupResource, through consistency.Revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.diverged, func(_ schema.GroupResource, m divergence) bool { return m.until.Before(now) })
	c.diverged[resource] = divergence{max(through, c.diverged[resource].through), now.Add(divergedFor)}
}

// MayLackEvent reports whether a client that resumes a watch from a revision may lack an event that the cache lost. It was
// not watching when that was found, and must list again.
func (c *Cache) MayLackEvent(resource schema.GroupResource, from consistency.Revision) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	m := c.diverged[resource]
	return from > 0 && from <= m.through && time.Now().Before(m.until)
}
