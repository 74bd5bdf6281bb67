package cache

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// misleadingFor outlasts a client's pause between two watches. It must end: where storage stands still, a new list gives
// the same revision again.
const misleadingFor = 2 * time.Minute

// misleading is the revisions of a resource that a collection may have given out while it lacked an event.
type misleading struct {
	through consistency.Revision
	until   time.Time
}

func (c *Cache) misled(resource schema.GroupResource, through consistency.Revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.misleading, func(_ schema.GroupResource, m misleading) bool { return m.until.Before(now) })
	c.misleading[resource] = misleading{max(through, c.misleading[resource].through), now.Add(misleadingFor)}
}

// Misleads reports whether a client that resumes a watch from a revision may lack an event that the cache lost. It was
// not watching when that was found, and must list again.
func (c *Cache) Misleads(resource schema.GroupResource, from consistency.Revision) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	m := c.misleading[resource]
	return from > 0 && from <= m.through && time.Now().Before(m.until)
}
