package inventory

import "github.com/pawl-proxy/pawl/internal/ledger"

// touch marks an object for the next batch. Writing everything takes no memory, and so bounds the marks.
func (r *resource) touch(name objectName) {
	if r.unsaved[name] = struct{}{}; len(r.unsaved) > 2*len(r.objects) {
		clear(r.unsaved)
		r.inventory.rewrite.Store(true)
	}
	r.inventory.changed.Store(true)
}

// Changed reports whether there is anything new for a batch.
func (v *Inventory) Changed() bool { return v.changed.Load() }

// TakeBatch returns the high waters, and the objects that have changed since the last batch.
func (v *Inventory) TakeBatch() ledger.Batch {
	v.changed.Store(false)
	batch := ledger.Batch{Replace: v.rewrite.Swap(false)}
	for _, r := range v.all() {
		r.locked(func(r *resource) { r.addTo(&batch) })
	}
	return batch
}

func (r *resource) addTo(batch *ledger.Batch) {
	batch.Summary.HighWaters = append(batch.Summary.HighWaters, r.highWater)
	unsaved := r.unsaved
	r.unsaved = map[objectName]struct{}{}
	if batch.Replace {
		for _, e := range r.objects {
			batch.Objects = append(batch.Objects, r.record(e).Object)
		}
		return
	}
	for name := range unsaved {
		if e := r.objects[name]; e != nil {
			batch.Objects = append(batch.Objects, r.record(e).Object)
		} else {
			batch.Forget = append(batch.Forget, r.key(name))
		}
	}
}

// PutBack keeps a batch that could not be written for the next one.
func (v *Inventory) PutBack(batch ledger.Batch) {
	keys := batch.Forget
	for _, object := range batch.Objects {
		keys = append(keys, object.Key)
	}
	for _, key := range keys {
		r := v.all()[key.Resource]
		r.locked(func(r *resource) { r.touch(nameOf(key)) })
		batch.Replace = batch.Replace || r == nil
	}
	v.rewrite.CompareAndSwap(false, batch.Replace)
	v.changed.Store(true)
}
