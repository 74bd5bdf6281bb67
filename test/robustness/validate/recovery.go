package validate

import (
	"net/http"
	"slices"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// safeRecovery checks that no process writes while one of its informers holds the lost history, and that none which was
// shown that history deletes what the restore brought back or reverted. A process that restarts has a new number.
func (c *checker) safeRecovery() {
	for _, r := range c.recoveries() {
		for _, op := range r.writes {
			if !op.Succeeded() {
				continue
			}
			if w := r.staleInformer(op); w != nil {
				c.violate(ErrSafeRecovery, "%s; the process still held %s, of the history lost at %s", op, w, r.lost.Ended)
			}
			if undone := r.deletesRestored(op); undone != nil && undone.UID == op.UID {
				c.violate(ErrSafeRecovery, "%s; the restore at %s had undone %s, and the process has not restarted", op, r.lost.Ended, undone)
			}
		}
	}
}

// Refusals counts the requests that would have broken Safe recovery and got 423: writes on the lost history, and
// deletes of restored objects by old processes that had listed everything again. A history with none proves nothing.
func Refusals(h *history.History) (writes, deletes int) {
	for _, r := range newChecker(h).recoveries() {
		for _, op := range r.writes {
			switch undone := r.deletesRestored(op); {
			case op.Code != http.StatusLocked:
			case r.staleInformer(op) != nil:
				writes++
			case undone != nil && len(r.watches[op.Process]) > 0 && r.stillExists(undone.UID, op.Call):
				deletes++
			}
		}
	}
	return writes, deletes
}

// A recovery is what followed one restore at one replica.
type recovery struct {
	lost, restored *timeline
	// writes are those sent once the replica had to know of the restore.
	writes []*history.Operation
	// watches are by process, and stale are those that were given some of the lost history.
	watches map[int64][]*history.Watch
	stale   map[*history.Watch]bool
	// old are the processes that were shown the lost history.
	old map[int64]bool
	// undone has a lost change of each object that the restore brought back or reverted.
	undone map[key]*change
}

func (c *checker) recoveries() (all []*recovery) {
	for era := 1; era < len(c.Eras); era++ {
		for replica := range max(c.Replicas, 1) {
			all = append(all, c.recovery(replica, era))
		}
	}
	return all
}

func (c *checker) recovery(replica, era int) *recovery {
	r := &recovery{
		lost: c.timelines[era-1], restored: c.timelines[era], watches: c.watches,
		stale: map[*history.Watch]bool{}, old: map[int64]bool{}, undone: map[key]*change{},
	}
	here := func(client history.Client) bool {
		return client.Replica == replica || c.Replicas == 0 && client.Replica != history.Direct
	}
	from := min(c.fenced(replica, era), c.settled(replica, era))
	for i := range c.Operations {
		if op := &c.Operations[i]; here(op.Client) && !op.IsRead() && op.Call > from {
			r.writes = append(r.writes, op)
		}
	}
	for _, op := range c.judged {
		if here(op.Client) && op.in == r.lost && op.Succeeded() && op.shown(0) > r.lost.LostAfter {
			r.old[op.Process] = true
		}
	}
	for _, w := range c.judgedWatches() {
		if here(w.Client) && w.in == r.lost && w.Began < r.lost.Ended {
			r.learn(w, c.settled(replica, era))
		}
	}
	return r
}

// learn notes what a watch was given of the lost history. pawl answers only for the changes that passed through it.
func (r *recovery) learn(w watch, acknowledged history.Time) {
	position := w.From
	for _, event := range w.events {
		position = max(position, event.Revision)
		k := key{w.Resource, event.Name}
		if changes := r.lost.byKey[k].after(event.Revision - 1); event.Revision > r.lost.LostAfter && len(changes) > 0 && r.undoes(changes[0], acknowledged) {
			r.undone[k] = changes[0]
		}
	}
	if first, _ := w.next(r.lost.LostAfter); first != nil && first.Revision <= position {
		r.stale[w.Watch], r.old[w.Process] = true, true
	}
}

// undoes reports whether the restore gave back the object of a lost change. One that was reverted, and written again
// before the acknowledgement, looks like any other that has changed.
func (r *recovery) undoes(lost *change, acknowledged history.Time) bool {
	versions := r.restored.byKey[key{lost.Resource, lost.Name}]
	back := versions.at(r.restored.Base)
	if back == nil || back.UID != lost.UID {
		return false
	}
	later := versions.after(back.Revision)
	return lost.Deleted || r.lost.find(lost.Resource, back.Object) != nil && (len(later) == 0 || later[0].earliest > acknowledged)
}

// staleInformer returns the watch, if any, by which an informer of the writer held the lost history throughout a write.
// An informer keeps its state after its watch has ended, until it has the whole of the next.
func (r *recovery) staleInformer(op *history.Operation) *history.Watch {
	watches := r.watches[op.Process]
	for _, w := range watches {
		replaces := func(next *history.Watch) bool {
			return next.Informer == w.Informer && next.Began > w.Began && next.Began <= op.Return
		}
		if r.stale[w] && !slices.ContainsFunc(watches, replaces) {
			return w
		}
	}
	return nil
}

func (r *recovery) stillExists(uid string, at history.Time) bool {
	return !slices.ContainsFunc(r.restored.deletions[uid], func(deletion *change) bool { return deletion.earliest < at })
}

// deletesRestored returns the undone change of the object that a delete by an old process names, or nil.
func (r *recovery) deletesRestored(op *history.Operation) *change {
	if op.Verb != history.Delete || !r.old[op.Process] {
		return nil
	}
	return r.undone[key{op.Resource, op.Name}]
}
