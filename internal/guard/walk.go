package guard

import (
	"context"
	"slices"

	"github.com/tidwall/btree"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// The newest object alone proves little. It may have been written after a restore, and if it was only created after the
// snapshot, its loss looks like a deletion. So a check walks down the inventory until it finds an anchor intact.
const (
	// walkBudget bounds the gets of one check. The next check goes on where it stopped.
	walkBudget = 256
	walkStride = 32
	// scanBudget bounds the search of one resource for objects within reach.
	scanBudget = 1024
)

// A quota is how many objects of each kind one step of a walk takes.
type quota struct{ recent, anchors, deleted int }

// isAnchor reports whether a record is of the history that an earlier check vouched for.
func (c *check) isAnchor(r record) bool {
	return r.State == ledger.Live && r.seen.Before(c.vouched) && !c.g.isSentinel(r.Key)
}

// isSentinel reports whether an object is one that pawl reads for its own sake.
func (g *Guard) isSentinel(key ledger.Key) bool {
	return key == kubeSystem.Key || key.Name != "" && key == g.config.Heartbeat.ref().Key
}

func (c *check) walk(ctx context.Context) error {
	if c.d == c.g.events {
		return nil
	}
	taken := map[ledger.Key]bool{}
	var step []record
	c.g.locked(func() {
		q := quota{recent: 2, anchors: 1, deleted: 1}
		if c.thorough {
			q = quota{recent: 4, anchors: 1, deleted: 1}
		}
		if c.d.doubtful() {
			q = quota{recent: walkStride, anchors: 1, deleted: 4}
		}
		if c.d.lastGood.IsZero() {
			q.anchors = 8 // The last records of an earlier process may never have been vouched for.
		}
		step = c.named(taken)
		step = append(step, c.pick(q, taken)...)
	})
	for len(step) > 0 {
		if err := c.examine(ctx, step); err != nil || c.anchored || len(taken) >= walkBudget {
			return err
		}
		c.g.locked(func() { step = c.pick(quota{anchors: min(2*len(taken), walkStride)}, taken) })
	}
	return nil
}

// named returns the records that a check reads whatever their age. The caller holds the guard's lock.
func (c *check) named(taken map[ledger.Key]bool) (step []record) {
	records := &c.g.records
	if c.d == c.g.core && c.thorough {
		step = append(step, record{Object: ledger.Object{Ref: kubeSystem, Sighting: records.cluster}})
		taken[kubeSystem.Key] = true
	}
	if c.d == c.g.core && records.heartbeat.Exists() {
		step = append(step, record{Object: records.heartbeat})
		taken[records.heartbeat.Key] = true
	}
	for _, key := range c.suspects {
		if known, ok := records.find(key); ok && !taken[key] {
			step, taken[key] = append(step, known), true
		}
	}
	return step
}

// pick returns the newest records that are within reach and not yet taken. The caller holds the guard's lock.
func (c *check) pick(q quota, taken map[ledger.Key]bool) []record {
	var recent, anchors, deleted []record
	reach := reach{reader: c.reader, verb: "get"}
	for _, r := range c.g.records.resources {
		if !c.usable(r) {
			continue
		}
		within, left := reach.namespaces(r.Resource), q
		descend(r, r.live, within, taken, func(known record) bool {
			if c.isAnchor(known) {
				anchors, left.anchors = append(anchors, known), left.anchors-1
			} else if left.recent > 0 {
				recent, left.recent = append(recent, known), left.recent-1
			}
			return left.anchors > 0
		})
		descend(r, r.gone, within, taken, func(known record) bool {
			deleted, left.deleted = append(deleted, known), left.deleted-1
			return left.deleted > 0
		})
	}
	step := newest(anchors, q.anchors)
	// What is older than an anchor needs no look of its own, unless its deletion came at an unknown revision.
	older := func(r record) bool {
		return len(anchors) > 0 && r.Revision < anchors[0].Revision && r.State != ledger.Deleting
	}
	step = slices.Concat(step, newest(slices.DeleteFunc(recent, older), q.recent), newest(slices.DeleteFunc(deleted, older), q.deleted))
	for _, known := range step {
		taken[known.Key] = true
	}
	return step
}

func descend(r *resource, tree *btree.BTreeG[*entry], within map[string]bool, taken map[ledger.Key]bool, visit func(record) bool) {
	if len(within) == 0 {
		return
	}
	scanned := 0
	tree.Reverse(func(e *entry) bool {
		scanned++
		known := r.record(e)
		skip := taken[known.Key] || !within[""] && !within[e.namespace]
		return (skip || visit(known)) && scanned < scanBudget
	})
}

// newest sorts records and returns the first n.
func newest(records []record, n int) []record {
	slices.SortFunc(records, newestFirst)
	return records[:min(n, len(records))]
}
