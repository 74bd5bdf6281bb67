package rules

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// The newest object alone says little. It may have been written after a restore, and if it was only created after the
// snapshot, its loss looks like a deletion. So a check walks down the inventory until it finds an object intact that an
// earlier check had covered.
const (
	// maxWalk and maxRoutineWalk bound the gets of one check. The next check goes on where it stopped.
	maxWalk, maxRoutineWalk = 256, 20
	walkStep                = 8
	// manyGone objects of one resource are worth a Whole list, which skips all that it lacks. The next such list of that
	// resource waits for a time that grows with its size.
	manyGone     = 4
	pausePerName = 5 * time.Millisecond
	// MaxNames is the longest Whole list.
	MaxNames = 10_000
	// maxScan bounds the search of one resource for objects that some credential may read.
	maxScan = 1024
)

// A quota is how many objects of each kind one step of a walk takes.
type quota struct{ recent, covered, deleted int }

var firstStep = [...]quota{quick: {2, 1, 1}, thorough: {4, 1, 1}, deep: {32, 1, 4}}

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
		left := maxWalk - len(c.findings)
		if c.depth < deep && (c.Kind == Background || c.Kind == Borrowed) {
			left = maxRoutineWalk - len(c.findings)
		}
		if len(records) == 0 || c.intact || left <= 0 || len(taken)-len(c.gone) >= maxWalk {
			c.compareLists()
			return
		}
		c.skipGone(taken)
		c.then(func() { c.step(c.pick(quota{covered: min(2*len(taken), walkStep, left)}, taken), taken) })
	})
}

// skipGone lists the resources in which many objects are gone, so that a mass deletion costs one request.
func (c *check) skipGone(taken map[ledger.Key]bool) {
	gone := map[ledger.Resource][]finding{}
	for _, f := range c.findings {
		if f.State == ledger.Live && f.got.Outcome == Answered && !f.got.Exists() {
			gone[f.Resource] = append(gone[f.Resource], f)
		}
	}
	for _, resource := range slices.SortedFunc(maps.Keys(gone), ledger.Resource.Compare) {
		// Storage that is not known to be kube-apiserver's may hide from a list what it gives to a get.
		if len(gone[resource]) < manyGone || !c.d.builtIn() || slices.Contains(c.settled, resource) || c.m.now.Before(c.m.faults[resource].settled) {
			continue
		}
		scope := gone[resource][0].Ref
		if scope.Name = ""; slices.ContainsFunc(gone[resource], func(f finding) bool { return f.Namespace != scope.Namespace }) {
			scope.Namespace = ""
		}
		c.settled = append(c.settled, resource)
		c.read(Read{Verb: List, Ref: scope, Whole: true, At: c.At, Screen: c.d.Name, Timeout: longPatience}, func(got Answer) { c.skip(scope, got, taken) })
	}
}

func (c *check) skip(scope ledger.Ref, got Answer, taken map[ledger.Key]bool) {
	known, size := c.m.faults[scope.Resource], len(got.Names)
	if got.Names == nil {
		size = MaxNames
	}
	known.settled = c.m.now.Add(time.Duration(size) * pausePerName)
	if c.m.faults[scope.Resource] = known; got.Names == nil {
		return
	}
	for record := range c.m.Inventory.Newest(scope.Resource, true) {
		within := scope.Namespace == "" || scope.Namespace == record.Namespace
		if within && !taken[record.Key] && !got.Names[record.Key] && record.Seen.Before(c.begun) {
			c.gone, taken[record.Key] = append(c.gone, record), true
		}
	}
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
	if c.m.heartbeat.Exists() && c.readable(c.m.Heartbeat.Resource) {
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
	rights := c.m.World.Rights(c.At, Get, c.root.as)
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
			if taken[known.Key] {
				continue
			}
			if scanned++; (namespaces[""] || namespaces[known.Namespace]) && !yield(known) || scanned >= maxScan {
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
