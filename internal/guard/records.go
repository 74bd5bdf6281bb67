package guard

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	maxObjects   = 100_000
	maxResources = 2048
	// slotSize is how many bytes of namespace, name and UID count as one object towards the limit.
	slotSize = 512
)

// records is the ledger's records in memory. It is guarded by the guard's lock.
type records struct {
	resources map[ledger.Resource]*resource
	cluster   consistency.Sighting
	heartbeat ledger.Object
	count     int
	// slots is count, with a long name counted several times. It stays within limit.
	slots, limit int

	// What the next batch must write: these objects, or all if rewrite is set, and the summary.
	dirty   map[ledger.Key]struct{}
	rewrite bool
	changed bool
}

// A resource is a high water and that resource's part of the inventory.
type resource struct {
	ledger.HighWater
	raised time.Time
	// broken is when a check last found that this resource alone gives no answer, or zero if it has answered since.
	broken  time.Time
	problem string
	// unlisted is when a check last found that the resource cannot be listed.
	unlisted time.Time

	objects    map[objectName]*entry
	slots      int
	live, gone *btree.BTreeG[*entry] // by revision
}

type objectName struct{ namespace, name string }

// An entry is an object of the inventory.
type entry struct {
	objectName
	consistency.Sighting
	version string
	state   ledger.State
	seen    time.Time // zero if before this process
	noted   int64     // as in ledger.Object
}

func (e *entry) slots() int { return 1 + (len(e.namespace)+len(e.name)+len(e.UID))/slotSize }

// A record is a copy of an entry, for use outside the lock.
type record struct {
	ledger.Object
	seen time.Time
}

func newRecords(limit int) records {
	return records{resources: map[ledger.Resource]*resource{}, dirty: map[ledger.Key]struct{}{}, limit: limit}
}

func byRevision() *btree.BTreeG[*entry] {
	return btree.NewBTreeGOptions(func(a, b *entry) bool {
		if a.Revision != b.Revision {
			return a.Revision < b.Revision
		}
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name)) < 0
	}, btree.Options{NoLocks: true})
}

func newestFirst(a, b record) int { return cmp.Compare(b.Revision, a.Revision) }

func (r *resource) tree(e *entry) *btree.BTreeG[*entry] {
	if e.state == ledger.Live {
		return r.live
	}
	return r.gone
}

func (r *resource) record(e *entry) record {
	ref := ledger.Ref{Key: ledger.Key{Resource: r.Resource, Namespace: e.namespace, Name: e.name}, Version: e.version}
	return record{ledger.Object{Ref: ref, Sighting: e.Sighting, State: e.state, Noted: e.noted}, e.seen}
}

// raise records a revision of the collection that ref is in.
func (s *records) raise(ref ledger.Ref, revision consistency.Revision, now time.Time) *resource {
	r := s.resources[ref.Resource]
	if r == nil {
		if len(s.resources) >= maxResources {
			quietest := slices.MinFunc(slices.Collect(maps.Values(s.resources)), func(a, b *resource) int { return a.raised.Compare(b.raised) })
			s.drop(quietest)
		}
		r = &resource{objects: map[objectName]*entry{}, live: byRevision(), gone: byRevision()}
		r.Ref = ref
		s.resources[ref.Resource] = r
	}
	if revision > r.Revision {
		ref.Name = ""
		r.HighWater, r.raised, s.changed = ledger.HighWater{Ref: ref, Revision: revision}, now, true
	}
	return r
}

func (s *records) find(key ledger.Key) (record, bool) {
	if r := s.resources[key.Resource]; r != nil {
		if e := r.objects[objectName{key.Namespace, key.Name}]; e != nil {
			return r.record(e), true
		}
	}
	return record{}, false
}

// put records an object, whatever was known of it. now is zero for one that comes from the ledger.
func (s *records) put(object ledger.Object, now time.Time) {
	r, name := s.raise(object.Ref, object.Revision, now), objectName{object.Namespace, object.Name}
	e := r.objects[name]
	if e == nil {
		e = &entry{objectName: name}
		r.objects[name] = e
		s.count++
	} else {
		s.unlink(r, e)
	}
	e.Sighting, e.version, e.state, e.seen, e.noted = object.Sighting, object.Version, object.State, now, object.Noted
	if !now.IsZero() {
		e.noted = now.UnixMilli() + 1 // Rounded up, since it serves as "no later than".
	}
	r.tree(e).Set(e)
	r.slots, s.slots = r.slots+e.slots(), s.slots+e.slots()
	s.touch(object.Key)
	for s.slots > s.limit {
		s.evict()
	}
}

// unlink takes an entry out of its tree, and gives back its slots.
func (s *records) unlink(r *resource, e *entry) {
	r.tree(e).Delete(e)
	r.slots, s.slots = r.slots-e.slots(), s.slots-e.slots()
}

// evict forgets the least recently changed objects of the largest resource, so that one resource cannot crowd out the rest.
func (s *records) evict() {
	r := slices.MaxFunc(slices.Collect(maps.Values(s.resources)), func(a, b *resource) int { return cmp.Compare(a.slots, b.slots) })
	for range min(len(r.objects), 1+s.limit/1000) {
		oldest, _ := r.live.Min()
		if gone, ok := r.gone.Min(); ok && (oldest == nil || gone.Revision < oldest.Revision || r.gone.Len() > r.live.Len()) {
			oldest = gone
		}
		s.unlink(r, oldest)
		delete(r.objects, oldest.objectName)
		s.count--
		s.touch(r.record(oldest).Key)
	}
}

func (s *records) drop(r *resource) {
	delete(s.resources, r.Resource)
	s.count, s.slots = s.count-len(r.objects), s.slots-r.slots
	for _, e := range r.objects {
		s.touch(r.record(e).Key)
	}
	s.changed = true
}

func (s *records) touch(key ledger.Key) {
	s.changed = true
	if s.rewrite = s.rewrite || len(s.dirty) >= s.limit; s.rewrite {
		clear(s.dirty)
	} else {
		s.dirty[key] = struct{}{}
	}
}

// takeBatch returns the changes since the last batch, but for the summary's domains.
func (s *records) takeBatch() ledger.Batch {
	batch := ledger.Batch{Replace: s.rewrite}
	batch.Summary = ledger.Summary{Cluster: s.cluster, Heartbeat: s.heartbeat}
	for _, r := range s.resources {
		batch.Summary.HighWaters = append(batch.Summary.HighWaters, r.HighWater)
		if s.rewrite {
			for _, e := range r.objects {
				batch.Objects = append(batch.Objects, r.record(e).Object)
			}
		}
	}
	for key := range s.dirty {
		if found, ok := s.find(key); ok {
			batch.Objects = append(batch.Objects, found.Object)
		} else {
			batch.Forget = append(batch.Forget, key)
		}
	}
	s.markSaved()
	return batch
}

func (s *records) markSaved() {
	s.dirty, s.rewrite, s.changed = map[ledger.Key]struct{}{}, false, false
}

// putBack keeps a batch that could not be written for the next one.
func (s *records) putBack(batch ledger.Batch) {
	s.rewrite, s.changed = s.rewrite || batch.Replace, true
	for _, object := range batch.Objects {
		s.touch(object.Key)
	}
	for _, key := range batch.Forget {
		s.touch(key)
	}
}
