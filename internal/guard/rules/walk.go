package rules

import (
	"iter"
	"slices"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// The newest object alone says little. It may have been written after a restore, and if it was only created after the
// snapshot, its loss looks like a deletion. So a check walks down the inventory until it finds an object intact that an
// earlier check had covered.
const (
	// maxWalk bounds the gets of one check. The next check goes on where it stopped.
	maxWalk  = 256
	walkStep = 32
	// maxScan bounds the search of one resource for objects that some credential may read.
	maxScan = 1024
)

// A quota is how many objects of each kind one step of a walk takes.
type quota struct{ recent, covered, deleted int }

var firstStep = [...]quota{quick: {2, 1, 1}, thorough: {4, 1, 1}, deep: {walkStep, 1, 4}}

func (c *check) wasCovered(r inventory.Record) bool {
	return r.State == ledger.Live && r.Seen.Before(c.covered) && !c.m.AlwaysRead(r.Key)
}

func (c *check) walk(j *Job) {
	if c.Job = j; c.d == c.m.events {
		c.compareLists()
		return
	}
	q, taken := firstStep[c.depth], map[ledger.Key]bool{}
	if c.d.lastGood.IsZero() {
		q.covered = 8 // The last records of an earlier process may never have been checked.
	}
	named := c.named(taken)
	c.step(append(named, c.pick(q, taken)...), taken)
}

func (c *check) step(records []inventory.Record, taken map[ledger.Key]bool) {
	for _, known := range records {
		c.examine(known)
	}
	c.then(func() {
		if len(records) == 0 || c.intact || len(taken) >= maxWalk {
			c.compareLists()
		} else {
			c.step(c.pick(quota{covered: min(2*len(taken), walkStep)}, taken), taken)
		}
	})
}

// named returns the records that a check reads whatever their age.
func (c *check) named(taken map[ledger.Key]bool) (records []inventory.Record) {
	take := func(known inventory.Record) {
		if known.Name != "" && !taken[known.Key] {
			records, taken[known.Key] = append(records, known), true
		}
	}
	if c.d == c.m.core && c.depth > quick {
		take(inventory.Record{Object: ledger.Object{Ref: KubeSystem, Sighting: c.m.cluster}})
	}
	if c.d == c.m.core {
		take(inventory.Record{Object: c.m.heartbeat})
	}
	for _, key := range c.Suspects {
		take(c.m.Inventory.Find(key))
	}
	return records
}

// pick returns the newest records that some credential may read, and that are not yet taken.
func (c *check) pick(q quota, taken map[ledger.Key]bool) []inventory.Record {
	var recent, covered, deleted []inventory.Record
	rights := c.m.World.Rights(c.At, Get)
	for resource := range c.m.Inventory.Resources() {
		namespaces, left := rights(resource), q
		if len(namespaces) == 0 || !c.readable(resource) {
			continue
		}
		for known := range untaken(c.m.Inventory.Newest(resource, true), namespaces, taken) {
			if c.wasCovered(known) {
				covered, left.covered = append(covered, known), left.covered-1
			} else if left.recent > 0 {
				recent, left.recent = append(recent, known), left.recent-1
			}
			if left.covered == 0 {
				break
			}
		}
		for known := range untaken(c.m.Inventory.Newest(resource, false), namespaces, taken) {
			if deleted, left.deleted = append(deleted, known), left.deleted-1; left.deleted <= 0 {
				break
			}
		}
	}
	step := newest(covered, q.covered)
	// What is older than a covered object needs no look of its own, unless its deletion came at an unknown revision.
	older := func(r inventory.Record) bool {
		return len(covered) > 0 && r.Revision < covered[0].Revision && r.State != ledger.Deleting
	}
	step = slices.Concat(step, newest(slices.DeleteFunc(recent, older), q.recent), newest(slices.DeleteFunc(deleted, older), q.deleted))
	for _, known := range step {
		taken[known.Key] = true
	}
	return step
}

func untaken(records iter.Seq[inventory.Record], namespaces map[string]bool, taken map[ledger.Key]bool) iter.Seq[inventory.Record] {
	return func(yield func(inventory.Record) bool) {
		scanned := 0
		for known := range records {
			skip := taken[known.Key] || !namespaces[""] && !namespaces[known.Namespace]
			if scanned++; !skip && !yield(known) || scanned >= maxScan {
				return
			}
		}
	}
}

// newest sorts records and returns the first n.
func newest(records []inventory.Record, n int) []inventory.Record {
	slices.SortFunc(records, inventory.NewestFirst)
	return records[:min(n, len(records))]
}
