package validate

import (
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// maxStaleness is pawl's default --max-staleness.
const maxStaleness = 5 * time.Second

// transparent checks that every answer is one that a healthy apiserver could have given that user.
func (c *checker) transparent() {
	for i := range c.Operations {
		if op := &c.Operations[i]; op.NoRights && op.Code/100 == 2 {
			c.violate(ErrTransparent, "%s; the user has no rights", op)
		}
	}
	commits := map[int64]int{}
	for _, t := range c.timelines {
		for _, change := range t.all.after(t.Base) {
			if !change.Deleted {
				commits[change.Write]++
			}
		}
	}
	for _, op := range c.judged {
		if !op.IsRead() {
			c.truthfulWrite(op, commits[op.Write])
		} else if op.Succeeded() {
			c.truthfulRead(op)
		}
	}
}

func (c *checker) truthfulWrite(op operation, commits int) {
	switch {
	case op.Succeeded() && op.in.madeBy(op.Operation) == nil:
		c.violate(ErrTransparent, "%s; storage has no such change", op)
	case commits > 1:
		c.violate(ErrTransparent, "%s; it was committed %d times", op, commits)
	case refused(op.Operation) && (commits > 0 || op.Verb == history.Delete && c.aloneExplainsADeletion(op)):
		c.violate(ErrTransparent, "%s; it was refused, and yet committed", op)
	}
}

// refused reports whether the answer says that a write certainly did not happen.
func refused(op *history.Operation) bool {
	return op.Code/100 == 4 || op.Code == http.StatusServiceUnavailable
}

// aloneExplainsADeletion reports whether a delete's object was deleted while it ran, and by no other request. A delete
// leaves no number in storage, as other writes do.
func (c *checker) aloneExplainsADeletion(op operation) bool {
	return slices.ContainsFunc(op.in.byKey[key{op.Resource, op.Name}], func(deletion *change) bool {
		if !deletion.Deleted || deletion.latest < op.Call || deletion.earliest > op.Return {
			return false
		}
		return !slices.ContainsFunc(c.Operations, func(other history.Operation) bool {
			return other.Verb == history.Delete && other.Scope == op.Scope && other.Call <= deletion.Seen &&
				!refused(&other) && (!other.Succeeded() || other.UID == deletion.UID)
		})
	})
}

func (c *checker) truthfulRead(op operation) {
	switch {
	case op.Form == history.Exact && op.Asked < op.in.Base:
		return // The client took that revision from an earlier era.
	case op.Verb == history.Get:
		if len(op.Objects) > 0 && (op.Objects[0].Name != op.Name || op.in.find(op.Resource, op.Objects[0]) == nil) {
			c.violate(ErrTransparent, "%s; storage never held that", op)
			return
		}
	case op.Revision > op.in.Last:
		c.violate(ErrTransparent, "%s; storage got no further than revision %d", op, op.in.Last)
		return
	case op.Revision < op.Asked, op.Form == history.Exact && op.Revision != op.Asked:
		c.violate(ErrTransparent, "%s; it asked for revision %d", op, op.Asked)
		return
	default:
		// A quiet resource's watch cache may stand at a revision from before the record begins.
		if want := op.in.state(op.Scope, max(op.Revision, op.in.Base)); !slices.Equal(byName(op.Objects), want) {
			c.violate(ErrTransparent, "%s; at that revision storage held %v", op, want)
			return
		}
	}
	if op.showsPresent() {
		if missed := op.missed(max(op.Asked, op.in.committedBefore(op.Call-maxStaleness))); missed != nil {
			c.violate(ErrTransparent, "%s; it lacks %s, which it asked for or which is over %s old", op, missed, maxStaleness)
		}
	}
}
