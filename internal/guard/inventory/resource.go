package inventory

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// slotSize is how many bytes of namespace, name and UID count as one object towards the limit.
const slotSize = 512

// A resource is a high water and that resource's objects.
type resource struct {
	inventory     *Inventory
	name          ledger.Resource
	slots, raised atomic.Int64

	mu         sync.Mutex
	highWater  ledger.HighWater
	objects    map[objectName]*entry
	live, gone *btree.BTreeG[*entry]   // by revision
	unsaved    map[objectName]struct{} // changed or forgotten since the last batch
	dropped    bool
}

type objectName struct{ namespace, name string }

func nameOf(key ledger.Key) objectName { return objectName{key.Namespace, key.Name} }

// An entry is a Record without what all of a resource's have in common.
type entry struct {
	objectName
	consistency.Sighting
	version string
	state   ledger.State
	seen    time.Time
	noted   int64
}

func newResource(v *Inventory, ref ledger.Ref) *resource {
	less := func(a, b *entry) bool {
		if a.Revision != b.Revision {
			return a.Revision < b.Revision
		}
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name)) < 0
	}
	ref.Name = ""
	return &resource{
		inventory: v, name: ref.Resource, highWater: ledger.HighWater{Ref: ref},
		objects: map[objectName]*entry{}, unsaved: map[objectName]struct{}{},
		live: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}), gone: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}),
	}
}

// locked does nothing for a nil resource.
func (r *resource) locked(do func(*resource)) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		do(r)
	}
}

func (r *resource) tree(live bool) *btree.BTreeG[*entry] {
	if live {
		return r.live
	}
	return r.gone
}

func (r *resource) key(name objectName) ledger.Key {
	return ledger.Key{Resource: r.name, Namespace: name.namespace, Name: name.name}
}

func (r *resource) record(e *entry) Record {
	ref := ledger.Ref{Key: r.key(e.objectName), Version: e.version}
	return Record{ledger.Object{Ref: ref, Sighting: e.Sighting, State: e.state, Noted: e.noted}, e.seen}
}

func (r *resource) find(name objectName) Record {
	if e := r.objects[name]; e != nil {
		return r.record(e)
	}
	return Record{}
}

func (r *resource) raise(ref ledger.Ref, revision consistency.Revision, now time.Time) {
	ref.Name = ""
	r.highWater = ledger.HighWater{Ref: ref, Revision: revision}
	r.raised.Store(now.UnixMicro())
	r.inventory.changed.Store(true)
}

func (r *resource) put(object ledger.Object, now time.Time) {
	if object.Revision > r.highWater.Revision {
		r.raise(object.Ref, object.Revision, now)
	}
	name := nameOf(object.Key)
	e := r.objects[name]
	if e == nil {
		e = &entry{objectName: name}
		r.objects[name] = e
	} else {
		r.unlink(e)
	}
	e.Sighting, e.version, e.state, e.seen, e.noted = object.Sighting, object.Version, object.State, now, object.Noted
	if !now.IsZero() {
		e.noted = now.UnixMilli() + 1 // Rounded up, since it serves as "no later than".
	}
	r.tree(e.state == ledger.Live).Set(e)
	r.take(e.slots())
	r.touch(name)
}

func (e *entry) slots() int64 { return int64(1 + (len(e.namespace)+len(e.name)+len(e.UID))/slotSize) }

func (r *resource) take(slots int64) {
	r.slots.Add(slots)
	r.inventory.slots.Add(slots)
}

func (r *resource) unlink(e *entry) {
	r.tree(e.state == ledger.Live).Delete(e)
	r.take(-e.slots())
}

// forgetOldest forgets the least recently changed objects, and deleted ones while they are the majority.
func (r *resource) forgetOldest(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for range min(len(r.objects), n) {
		oldest, _ := r.live.Min()
		if gone, ok := r.gone.Min(); ok && (oldest == nil || gone.Revision < oldest.Revision || r.gone.Len() > r.live.Len()) {
			oldest = gone
		}
		r.unlink(oldest)
		delete(r.objects, oldest.objectName)
		r.touch(oldest.objectName)
	}
}

func (r *resource) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dropped = true; len(r.objects)+len(r.unsaved) > 0 {
		r.inventory.rewrite.Store(true)
	}
	r.take(-r.slots.Load())
	r.inventory.changed.Store(true)
}
