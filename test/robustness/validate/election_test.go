package validate

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const ms = time.Millisecond

var (
	old, successor = client("old"), client("new")
	// a30 is the old leader's last rightful write.
	a30 = history.Object{Name: "a", Revision: 30, Write: 30, Side: "right"}

	refusal      = history.Answer{Code: 423, Error: "pawl: this process no longer holds the Lease default/leader"}
	cancellation = history.Answer{Code: 502, Error: "pawl: this process's term as a leader ended, so pawl cancelled its write"}
	turningAway  = history.Answer{Code: 409, Error: "pawl: this process may not take the Lease default/leader yet"}
)

// elected has one replica and a Lease of 3 s. The old leader takes that at 1 s, renews it at 2 s, writes at 2.5 s and is
// frozen. Its successor takes over at 12 s. Each has a watch, the old leader's first, and Events first is for the old leader.
func elected(edits ...edit) *history.History {
	watch := func(of history.Client) history.Watch {
		return history.Watch{
			Client: of, Scope: things, From: 2, Began: s / 2, Ended: 20 * s, Streams: []history.Stream{{Began: s / 2, Ended: 20 * s, Lost: true}},
		}
	}
	h := &history.History{
		Replicas: 1, LeaseDuration: 3 * s, EventsFirst: []string{old.User},
		Eras:       []history.Era{{Ended: 30 * s, Base: 2, Last: 100, Changes: []history.Change{{Resource: things.Resource, Object: a1, UID: "a"}}}},
		Operations: []history.Operation{list("reader", s/10, 2, a1)},
		Watches:    []history.Watch{watch(old), watch(successor)},
		Freezes:    []history.Freeze{{Process: old.Process, Began: 3 * s, Ended: 14 * s}},
	}
	all(takes(old, s, 10), takes(old, 2*s, 20), commits(patch("old", 2500*ms, a30)), takes(successor, 12*s, 40), all(edits...))(h)
	slices.SortFunc(h.LeaseWrites, func(a, b history.LeaseWrite) int { return cmp.Compare(a.Call, b.Call) })
	slices.SortFunc(h.Eras[0].Leases, func(a, b history.LeaseChange) int { return cmp.Compare(a.Revision, b.Revision) })
	return h
}

func takes(who history.Client, at history.Time, revision int64) edit {
	return writesLease(who, who.Process, at, revision)
}

// writesLease is committed after 50 ms, and answered after 100 ms.
func writesLease(who history.Client, holder int64, at history.Time, revision int64) edit {
	return func(h *history.History) {
		h.LeaseWrites = append(h.LeaseWrites, history.LeaseWrite{
			Client: who, Write: revision, Holder: holder, Second: int64(at / s), Call: at, Answer: history.Answer{Code: 200, Return: at + s/10},
		})
		h.Eras[0].Leases = append(h.Eras[0].Leases, history.LeaseChange{Revision: revision, Holder: holder, Write: revision, Seen: at + 50*ms})
	}
}

// commits adds a write with its change, which every watch shows as the answer comes.
func commits(op history.Operation) edit {
	return func(h *history.History) {
		change, event := history.Change{Resource: things.Resource, UID: op.Name, Seen: op.Return}, history.Modified
		if op.Verb == history.Delete {
			change.Object, change.Deleted, event = a30, true, history.Deleted
			change.Revision = 50
		} else if change.Object = op.Objects[0]; !op.Succeeded() {
			op.Objects = nil
		}
		h.Operations, h.Eras[0].Changes = append(h.Operations, op), append(h.Eras[0].Changes, change)
		for i := range h.Watches {
			h.Watches[i].Events = append(h.Watches[i].Events, history.Event{Type: event, Object: change.Object, At: op.Return})
		}
	}
}

// oldWrite is a patch that makes revision 50.
func oldWrite(call, returned history.Time, code int) history.Operation {
	op := patch("old", call, history.Object{Name: "a", Revision: 50, Write: 50, Side: "right"})
	op.Return, op.Code = returned, code
	return op
}

// stopped adds a write that gets one of pawl's answers, and its failure beside twins that were served.
func stopped(who history.Client, call, returned history.Time, answer history.Answer) edit {
	op := operate(who.User, history.Patch, call)
	op.Name, op.Write, op.Return, op.Code, op.Error = "a", 99, returned, answer.Code, answer.Error
	return all(add(op), failsWith(who, thingsPath, call, returned, answer))
}

// stoppedAtLease is the same for a write of the Lease, over a version that some process holds.
func stoppedAtLease(who, over history.Client, call, returned history.Time, answer history.Answer) edit {
	answer.Return = returned
	write := history.LeaseWrite{Client: who, Over: over.Process, Holder: who.Process, Second: int64(call / s), Call: call, Answer: answer}
	return all(
		func(h *history.History) { h.LeaseWrites = append(h.LeaseWrites, write) },
		failsWith(who, "/apis/coordination.k8s.io/v1/namespaces/default/leases/leader", call, returned, answer),
	)
}

func failsWith(who history.Client, path string, call, returned history.Time, answer history.Answer) edit {
	answer.Return = returned
	return fails(http.MethodPut, call, answer.Code, func(f *history.Failure) { f.Client, f.Path, f.Answer = who, path, answer })
}

func watchOf(who history.Client, change func(*history.Watch)) edit {
	return func(h *history.History) {
		change(&h.Watches[slices.IndexFunc(h.Watches, func(w history.Watch) bool { return w.Client == who })])
	}
}

// shows moves the event of a30.
func shows(who history.Client, at history.Time) edit {
	return watchOf(who, func(w *history.Watch) { w.Events[0].At = at })
}

func streams(who history.Client, streams ...history.Stream) edit {
	return watchOf(who, func(w *history.Watch) { w.Streams = streams })
}

func down(at history.Time, restart bool) edit {
	return func(h *history.History) {
		h.Outages = append(h.Outages, history.Outage{Replicas: []int{0}, Began: at, Ended: at + s/5, Restart: restart})
	}
}

// direct adds a write that goes straight to an apiserver, and changes nothing.
func direct(call, returned history.Time) edit {
	return add(history.Operation{Client: history.Client{Replica: history.Direct}, Verb: history.Patch, Call: call, Return: returned, Code: 404})
}

// held adds a write that pawl takes long over.
func held(call, returned history.Time) edit {
	return add(history.Operation{Verb: history.Patch, Call: call, Return: returned, Code: 404})
}

func checksQueued(h *history.History) {
	h.Faults = append(h.Faults, history.Fault{Kind: history.QueuePawl, Began: 7 * s, Ended: 11 * s})
}

func counted(misses history.Misses) edit {
	return func(h *history.History) { h.Misses = append(h.Misses, misses) }
}
