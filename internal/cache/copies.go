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

// endedKept is how long the objects of an ended collection are kept. A rollback often ends a
// collection just before the incident opens, and these are then the only copies of what was lost.
const endedKept = 2 * time.Minute

// heldObjects are the objects of a collection at one moment.
type heldObjects struct {
	key    Key
	format wire.Format
	store  *store
}

func (c *Cache) keepEnded(col *Collection, last *snapshot, cause error) {
	if last == nil || c.life.Err() != nil ||
		errors.Is(cause, errIdle) || errors.Is(cause, errMemory) || errors.Is(cause, errNewEpoch) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endedObjects = append(c.endedObjects, heldObjects{key: col.key, format: col.format, store: last.store})
	c.memory.Add(last.store.memory)
	// The timer must not hold the objects, which may have to make room before it fires.
	id := weak.Make(last.store)
	time.AfterFunc(endedKept, func() { c.dropEnded(func(r heldObjects) bool { return r.store == id.Value() }) })
}

func (c *Cache) dropEnded(drop func(heldObjects) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endedObjects = slices.DeleteFunc(c.endedObjects, func(r heldObjects) bool {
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
	all := slices.Clone(c.endedObjects)
	for key, col := range c.collections {
		if shown := col.snapshot.Load(); shown != nil {
			all = append(all, heldObjects{key: key, format: col.format, store: shown.store})
		}
	}
	c.mu.RUnlock()
	for _, r := range all {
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
