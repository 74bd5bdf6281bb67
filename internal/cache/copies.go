package cache

import (
	"cmp"
	"errors"
	"slices"
	"time"
	"weak"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// remainsKept is how long the objects of an ended collection are kept. A rollback often ends a
// collection just before the incident opens, and these are then the only copies of what was lost.
const remainsKept = 2 * time.Minute

// remains are the objects of a collection at one moment.
type remains struct {
	key    Key
	format wire.Format
	store  *store
}

func (c *Cache) keepRemains(col *Collection, last *snapshot, cause error) {
	if last == nil || c.life.Err() != nil ||
		errors.Is(cause, errIdle) || errors.Is(cause, errMemory) || errors.Is(cause, errNewEpoch) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remains = append(c.remains, remains{key: col.key, format: col.format, store: last.store})
	c.memory.Add(last.store.memory)
	// The timer must not hold the objects, which may have to make room before it fires.
	id := weak.Make(last.store)
	time.AfterFunc(remainsKept, func() { c.dropRemains(func(r remains) bool { return r.store == id.Value() }) })
}

func (c *Cache) dropRemains(drop func(remains) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remains = slices.DeleteFunc(c.remains, func(r remains) bool {
		if !drop(r) {
			return false
		}
		c.memory.Add(-r.store.memory)
		return true
	})
}

// A Copy is one version of an object that the cache held. It keeps that version in memory, and no other.
type Copy struct {
	of     *origin
	object *object
}

type origin struct {
	resource schema.GroupVersionResource
	format   wire.Format
}

// Copies returns what the cache holds of some resources now, or held until lately, newest first. It copies no content.
func (c *Cache) Copies(match func(schema.GroupResource) bool) (copies []Copy) {
	c.mu.RLock()
	held := slices.Clone(c.remains)
	for key, col := range c.collections {
		if shown := col.snapshot.Load(); shown != nil {
			held = append(held, remains{key: key, format: col.format, store: shown.store})
		}
	}
	c.mu.RUnlock()
	for _, r := range held {
		if !match(r.key.Resource.GroupResource()) {
			continue
		}
		of := &origin{r.key.Resource, r.format}
		for o := range r.store.all("") {
			copies = append(copies, Copy{of, o})
		}
	}
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Compare(b.object.revision, a.object.revision) })
	return copies
}

// Resource returns the object's resource, at the version that was cached.
func (c Copy) Resource() schema.GroupVersionResource { return c.of.resource }

// Names returns the object's namespace and name.
func (c Copy) Names() (namespace, name string) { return c.object.names() }

// Sighting returns the object's UID and revision.
func (c Copy) Sighting() consistency.Sighting {
	return consistency.Sighting{UID: c.object.uid, Revision: c.object.revision}
}

// Encoding returns the encoding of Object.
func (c Copy) Encoding() wire.Encoding { return c.of.format.Encoding }

// Object returns the object as a get would.
func (c Copy) Object() []byte { return c.of.format.AppendObject(nil, c.object.item) }
