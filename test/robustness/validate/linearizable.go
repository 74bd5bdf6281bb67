package validate

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// searchTimeout bounds porcupine's search for one object.
const searchTimeout = time.Minute

// An access is a read or a write of one object, whose state is its revision, or 0 while it is absent.
type access struct {
	// found is the state that it needs, and left the state that it leaves.
	found, left int64
}

var register = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		a, _ := input.(access)
		return state == a.found, a.left
	},
	DescribeOperation: func(input, _ any) string {
		a, _ := input.(access)
		if a.found == a.left {
			return fmt.Sprintf("read %d", a.found)
		}
		return fmt.Sprintf("write %d over %d", a.left, a.found)
	},
}

// linearizable checks that each object's writes and quorum reads have one order that agrees with real time. Under
// --reads=linearizable that goes for every read but an exact one, on whichever replica.
func (c *checker) linearizable() {
	for _, t := range c.timelines {
		for k, versions := range t.byKey {
			accesses := append(writesOf(versions), innermost(c.readsOf(t, k))...)
			if result := porcupine.CheckOperationsTimeout(register, accesses, searchTimeout); result != porcupine.Ok {
				c.violate(ErrLinearizable, "porcupine's verdict on %v in the era from %s is %q", k, t.Began, result)
				c.draw(accesses)
			}
		}
	}
}

// draw gives the latest violation a picture, unless an earlier one has one.
func (c *checker) draw(accesses []porcupine.Operation) {
	if slices.ContainsFunc(c.violations, func(v Violation) bool { return v.Picture != nil }) {
		return
	}
	_, info := porcupine.CheckOperationsVerbose(register, accesses, searchTimeout)
	var page bytes.Buffer
	if porcupine.Visualize(register, info, &page) == nil {
		c.violations[len(c.violations)-1].Picture = page.Bytes()
	}
}

// writesOf takes the writes from storage, which also knows those whose clients got no answer.
func writesOf(versions changes) (writes []porcupine.Operation) {
	var state int64
	for _, c := range versions {
		write := access{found: state, left: c.Revision}
		if c.Deleted {
			write.left = 0
		}
		writes = append(writes, porcupine.Operation{Input: write, Call: int64(min(c.earliest, c.latest)), Return: int64(c.latest)})
		state = write.left
	}
	return writes
}

// readsOf counts a list as a read of each object in its scope.
func (c *checker) readsOf(t *timeline, k key) (reads []porcupine.Operation) {
	rows := map[int64]int{} // Row 0 of the picture has the writes, and each process has one of its own.
	for _, op := range c.judged {
		concerned := op.in == t && op.Resource == k.resource && (op.Name == "" || op.Name == k.name)
		if !concerned || !op.showsPresent() || op.Form != history.Quorum && !c.Linearizable {
			continue
		}
		var state int64
		if i := slices.IndexFunc(op.Objects, func(o history.Object) bool { return o.Name == k.name }); i >= 0 {
			state = op.Objects[i].Revision
		} else if op.Side != "" {
			continue // It may be on the other side.
		}
		if rows[op.Process] == 0 {
			rows[op.Process] = len(rows) + 1
		}
		call := c.freshAsOf(op, op.Call)
		reads = append(reads, porcupine.Operation{ClientId: rows[op.Process], Input: access{state, state}, Call: int64(call), Return: int64(op.Return)})
	}
	return reads
}

// innermost drops each read that spans another of the same state, since it fits wherever that one does. The search doubles
// with every read that is open at once, and a check holds dozens.
func innermost(reads []porcupine.Operation) []porcupine.Operation {
	slices.SortFunc(reads, func(a, b porcupine.Operation) int {
		return cmp.Or(cmp.Compare(b.Call, a.Call), cmp.Compare(a.Return, b.Return))
	})
	firstReturn := map[access]int64{}
	var kept []porcupine.Operation
	for _, read := range reads {
		state, _ := read.Input.(access)
		if first, ok := firstReturn[state]; !ok || read.Return < first {
			kept, firstReturn[state] = append(kept, read), read.Return
		}
	}
	return kept
}
