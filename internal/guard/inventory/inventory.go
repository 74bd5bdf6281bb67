// Package inventory keeps the bounded records of what pawl has seen in storage: each resource's high water, and the
// name, UID and revision of its objects. Each resource has a lock of its own, and there is none that all share.
package inventory

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// MaxObjects is the usual limit of an inventory.
	MaxObjects = 100_000
	// MaxResources bounds the resources. The one whose high water has stood still for longest makes way.
	MaxResources = 2048
	// MaxIdentity bounds the bytes of an object's namespace, name and UID. A check puts the name in a URL, at up to three
	// times its length, and balancers refuse URLs from 8 KiB on.
	MaxIdentity = 2048
)

// A Record is an object as pawl last saw it.
type Record struct {
	ledger.Object
	// Seen is zero for a record that an earlier process made.
	Seen time.Time
}

// NewestFirst orders records by revision.
func NewestFirst(a, b Record) int { return cmp.Compare(b.Revision, a.Revision) }

// An Inventory is safe for concurrent use.
type Inventory struct {
	limit     int64
	resizing  sync.Mutex // held to add, drop or evict; taken before a resource's lock
	resources atomic.Pointer[map[ledger.Resource]*resource]
	slots     atomic.Int64
	// What the next batch must write: something, or everything.
	changed, rewrite atomic.Bool
}

// New returns an inventory of at most limit objects, which holds what a ledger stored.
func New(limit int64, stored ledger.Records) *Inventory {
	v := &Inventory{limit: limit}
	v.resources.Store(&map[ledger.Resource]*resource{})
	for _, highWater := range stored.Summary.HighWaters {
		v.Raise(highWater.Ref, highWater.Revision, time.Time{}, func() bool { return true })
	}
	for _, object := range stored.Objects {
		v.Put(object, time.Time{}, func(Record) bool { return true })
	}
	v.TakeBatch()
	return v
}

func (v *Inventory) all() map[ledger.Resource]*resource { return *v.resources.Load() }

// lock returns the resource that ref is in, which it adds if need be.
func (v *Inventory) lock(ref ledger.Ref) *resource {
	for {
		r := v.all()[ref.Resource]
		if r == nil {
			r = v.add(ref)
		}
		if r.mu.Lock(); !r.dropped {
			return r
		}
		r.mu.Unlock()
	}
}

func (v *Inventory) add(ref ledger.Ref) *resource {
	v.resizing.Lock()
	defer v.resizing.Unlock()
	if r := v.all()[ref.Resource]; r != nil {
		return r
	}
	if len(v.all()) >= MaxResources {
		quietest := slices.MinFunc(slices.Collect(maps.Values(v.all())), func(a, b *resource) int { return cmp.Compare(a.raised.Load(), b.raised.Load()) })
		v.drop(func(name ledger.Resource) bool { return name == quietest.name })
	}
	all := maps.Clone(v.all())
	all[ref.Resource] = newResource(v, ref)
	v.resources.Store(&all)
	return all[ref.Resource]
}

// Raise records a revision of the collection that ref is in, if accept agrees. That runs under the resource's lock, so
// a Drop that follows it also follows the record.
func (v *Inventory) Raise(ref ledger.Ref, revision consistency.Revision, now time.Time, accept func() bool) {
	r := v.lock(ref)
	defer r.mu.Unlock()
	if revision > r.highWater.Revision && accept() {
		r.raise(ref, revision, now)
	}
}

// Put records an object if accept, which is given the present record or a zero one, agrees. It runs as Raise's does.
func (v *Inventory) Put(object ledger.Object, now time.Time, accept func(known Record) bool) {
	r := v.lock(object.Ref)
	if accept(r.find(nameOf(object.Key))) {
		r.put(object, now)
	}
	r.mu.Unlock()
	for v.slots.Load() > v.limit {
		v.evict()
	}
}

// evict takes from the largest resource, so that one cannot crowd out the rest.
func (v *Inventory) evict() {
	v.resizing.Lock()
	defer v.resizing.Unlock()
	if v.slots.Load() > v.limit {
		largest := slices.MaxFunc(slices.Collect(maps.Values(v.all())), func(a, b *resource) int { return cmp.Compare(a.slots.Load(), b.slots.Load()) })
		largest.forgetOldest(1 + int(v.limit/1000))
	}
}

// Drop forgets resources.
func (v *Inventory) Drop(match func(ledger.Resource) bool) {
	v.resizing.Lock()
	defer v.resizing.Unlock()
	v.drop(match)
}

func (v *Inventory) drop(match func(ledger.Resource) bool) {
	before, kept := v.all(), maps.Clone(v.all())
	maps.DeleteFunc(kept, func(name ledger.Resource, _ *resource) bool { return match(name) })
	v.resources.Store(&kept)
	for name, r := range before {
		if kept[name] == nil {
			r.drop()
		}
	}
}

// Find returns an object's record, which is zero if there is none.
func (v *Inventory) Find(key ledger.Key) (known Record) {
	v.all()[key.Resource].locked(func(r *resource) { known = r.find(nameOf(key)) })
	return known
}

// HighWater is zero for a resource that is not on record.
func (v *Inventory) HighWater(name ledger.Resource) (highWater ledger.HighWater) {
	v.all()[name].locked(func(r *resource) { highWater = r.highWater })
	return highWater
}

// Resources yields the resources on record, in no order.
func (v *Inventory) Resources() iter.Seq[ledger.Resource] { return maps.Keys(v.all()) }

// Newest yields a resource's live records, or else the others, newest first. The resource is locked meanwhile.
func (v *Inventory) Newest(name ledger.Resource, live bool) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		v.all()[name].locked(func(r *resource) { r.tree(live).Reverse(func(e *entry) bool { return yield(r.record(e)) }) })
	}
}

// Len counts the objects.
func (v *Inventory) Len() (n int) {
	for _, r := range v.all() {
		r.locked(func(r *resource) { n += len(r.objects) })
	}
	return n
}

// Full reports whether objects may have been forgotten for lack of room.
func (v *Inventory) Full() bool { return v.slots.Load() >= v.limit-v.limit/100 }
