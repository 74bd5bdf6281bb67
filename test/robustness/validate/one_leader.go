package validate

import (
	"slices"
	"sort"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// oneLeader checks that storage has no write which a leader sent after its successor's acquisition was committed. One that
// was sent before may be committed late, since pawl cannot take it back from an apiserver.
func (c *checker) oneLeader() {
	written := map[int64]*change{}
	for _, t := range c.timelines {
		for _, change := range t.all.after(t.Base) {
			if !change.Deleted {
				written[change.Write] = change
			}
		}
	}
	for _, op := range c.judged {
		if op.IsRead() || c.leaseWrites[op.Process] == nil {
			continue
		}
		// A write that got no answer may have been committed too.
		made := op.in.madeBy(op.Operation)
		if late := written[op.Write]; made == nil && late != nil && op.in.find(late.Resource, late.Object) == late {
			made = late
		}
		if made == nil {
			continue
		}
		if successor := op.in.successor(op.Process, made.Revision); successor != nil && successor.Seen < op.Call && !c.termForgotten(op) {
			c.violate(ErrOneLeader, "%s; process %d had taken the Lease from it by %s, and yet storage has %s", op, successor.Holder, successor.Seen, made)
		}
	}
}

// successor returns the acquisition that followed a process's last hold on the Lease before a revision, or nil if the
// process has never led or nobody has led since.
func (t *timeline) successor(process, revision int64) (first *history.LeaseChange) {
	before := t.Leases[:sort.Search(len(t.Leases), func(i int) bool { return t.Leases[i].Revision > revision })]
	for i, version := range slices.Backward(before) {
		if version.Holder == process {
			return first
		} else if version.Holder != 0 {
			first = &before[i]
		}
	}
	return nil
}

// termForgotten reports whether the writer's pawl has restarted since it last answered that the writer holds the Lease.
func (c *checker) termForgotten(op operation) bool {
	var renewed history.Time
	for _, w := range c.leaseWrites[op.Process] {
		if holds(w) && w.Return <= op.Call {
			renewed = w.Call
		}
	}
	return slices.ContainsFunc(c.outages(op.Replica), func(o history.Outage) bool { return o.Restart && renewed < o.Ended && o.Began < op.Return })
}

// holds reports whether a write was answered that it took or renewed the Lease.
func holds(w *history.LeaseWrite) bool { return w.Holder != 0 && w.Code/100 == 2 }
