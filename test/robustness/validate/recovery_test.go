package validate

import (
	"slices"
	"testing"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// In good(), "watcher" is sent the lost history, "reader" and "writer" meet it in requests, and the restore reverts a and
// brings back b. These edits go on from the acknowledgement at 40 s.

func all(edits ...edit) edit {
	return func(h *history.History) {
		for _, e := range edits {
			e(h)
		}
	}
}

// relist gives an informer of "watcher" the restored state, in a watch that ends at once.
func relist(informer int, at history.Time) edit {
	return func(h *history.History) {
		h.Watches = append(h.Watches, history.Watch{Client: client("watcher"), Scope: things, Informer: informer, From: 2, Asked: at - s/2, Began: at, Ended: at})
	}
}

// twoInformers gives "watcher" a second informer on the same collection.
func twoInformers(h *history.History) {
	second := h.Watches[0]
	second.Informer = 1
	h.Watches = append(h.Watches, second)
}

// writes makes a user the one who writes b at 45 s.
func writes(user string) edit {
	return func(h *history.History) { h.Operations[2].Client = client(user) }
}

// commit adds a change to the restored history, just after the request that made it.
func commit(op history.Operation, change history.Change) edit {
	return func(h *history.History) {
		era := &h.Eras[1]
		era.Last++
		change.Resource, change.Revision, change.Seen = things.Resource, era.Last, op.Return
		if op.Verb != history.Delete {
			op.Objects = []history.Object{change.Object}
		}
		era.Changes, h.Operations, h.Informers = append(era.Changes, change), append(h.Operations, op), nil
	}
}

func deletes(user string, at history.Time, o history.Object, uid string) edit {
	op := remove(user, at, o.Name)
	op.UID = uid
	return commit(op, history.Change{Object: o, UID: uid, Deleted: true})
}

func locked(op history.Operation) edit {
	op.Code, op.Objects, op.UID = 423, nil, ""
	return add(op)
}

// longer makes room for the waits of a recovery.
func longer(h *history.History) { h.Eras[1].Ended = 300 * s }

func killAt(at history.Time) edit {
	return func(h *history.History) {
		h.Outages = append(h.Outages, history.Outage{Replicas: []int{0}, Began: at, Ended: at + s, Restart: true})
	}
}

// carries has a new process list at one replica, name that list's revision at the first, and be refused a write there.
func carries(from int) edit {
	gave, named := list("new", 42*s, 2, a1, b2), list("new", 43*s, 2, a1, b2)
	gave.Replica, named.Form, named.Asked = from, history.NotOlderThan, 2
	return all(add(gave, named), locked(patch("new", 44*s, unwritten)))
}

var unwritten = history.Object{Name: "b", Write: 9}

func TestUnsafeRecoveriesAreRejected(t *testing.T) {
	for name, e := range map[string]edit{
		"a write with no relist":               writes("watcher"),
		"a write before the relist":            all(writes("watcher"), relist(0, 46*s)),
		"a write before the state has arrived": all(writes("watcher"), relist(0, 45*s+s/4)),
		"a write after a list with no watch":   all(writes("watcher"), add(list("watcher", 42*s, 2, a1, b2))),
		"one of two informers has relisted":    all(writes("watcher"), twoInformers, relist(0, 42*s)),
		"one of two has relisted twice":        all(writes("watcher"), twoInformers, relist(0, 42*s), relist(0, 43*s)),
		"lost history in an opening state": all(writes("watcher"), func(h *history.History) {
			w := &h.Watches[0]
			w.From, w.Asked, w.Began, w.Events = 4, 20*s, 21*s, nil
		}),
		"a delete of what came back, after a relist": all(relist(0, 42*s), deletes("watcher", 58*s, b3, "b")),
		"a delete of what was reverted":              all(relist(0, 42*s), deletes("watcher", 58*s, a1, "a")),
		"a delete by one that only read":             deletes("reader", 50*s, b3, "b"),
		"a delete by one that only wrote":            deletes("writer", 50*s, a1, "a"),
		"a delete after another restore": func(h *history.History) {
			last := history.Era{Began: 61 * s, Ended: 90 * s, Base: 3, Last: 4, Changes: slices.Clone(h.Eras[1].Changes)}
			last.Changes = append(last.Changes, history.Change{Resource: things.Resource, Object: b4, UID: "b", Deleted: true, Seen: 81 * s})
			h.Eras[1].LostAfter, h.Eras, h.Informers = 3, append(h.Eras, last), nil
			h.Incidents = append(h.Incidents, history.Incident{ID: "2", Found: 62 * s, Acknowledging: 63 * s, Acknowledged: 64 * s})
			add(remove("reader", 80*s, "b"))(h)
		},
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(edited(e)); len(violations) != 1 || !violations[0].Breaks(ErrSafeRecovery) {
				t.Errorf("got %v, want one violation of %v", violations, ErrSafeRecovery)
			}
		})
	}
}

func TestSafeRecoveriesPass(t *testing.T) {
	again := history.Object{Name: "b", Write: 7, Side: "left"}
	for name, e := range map[string]edit{
		"a write after the relist":                 all(writes("watcher"), relist(0, 42*s)),
		"a write after both relists":               all(writes("watcher"), twoInformers, relist(1, 42*s), relist(0, 44*s)),
		"a refused write":                          locked(patch("watcher", 50*s, unwritten)),
		"a refusal while it settles":               all(relist(0, 42*s), locked(patch("watcher", 56*s, unwritten))),
		"a refusal while one informer lags":        all(longer, twoInformers, relist(0, 42*s), locked(patch("watcher", 90*s, unwritten))),
		"a longer wait after pawl restarts":        all(longer, relist(0, 42*s), killAt(25*s), locked(patch("watcher", 90*s, unwritten))),
		"a delete refused for ever":                all(longer, relist(0, 42*s), locked(remove("watcher", 290*s, "b"))),
		"a refusal for another replica's revision": carries(1),
		"a delete after a restart":                 deletes("new", 50*s, b3, "b"),
		"an informer that saw nothing lost": all(writes("watcher"), func(h *history.History) {
			h.Watches[0].Events, h.Watches[0].Ended = nil, 9*s
		}),
		"a delete of what the restore left alone": all(deletes("reader", 50*s, a1, "a"), func(h *history.History) { h.Eras[0].LostAfter = 3 }),
		"a delete of a new object of that name": all(deletes("new", 50*s, b3, "b"),
			commit(patch("new", 51*s, again), history.Change{Object: again, UID: "other"}), deletes("reader", 52*s, again, "other")),
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(edited(e)); len(violations) > 0 {
				t.Errorf("got %v", violations)
			}
		})
	}
}

func TestNeedlessRefusalsAreRejected(t *testing.T) {
	for name, e := range map[string]edit{
		"before any restore":                locked(patch("writer", 20*s, unwritten)),
		"a write of a new process":          locked(patch("new", 50*s, unwritten)),
		"for a revision of its own replica": carries(0),
		"a delete of a new process":         locked(remove("new", 50*s, "b")),
		"long after the last relist":        all(longer, relist(0, 42*s), locked(patch("watcher", 70*s, unwritten))),
		"for ever, because pawl restarted":  all(longer, relist(0, 42*s), killAt(25*s), locked(patch("watcher", 290*s, unwritten))),
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(edited(e)); len(violations) != 1 || !violations[0].Breaks(ErrAvailable) {
				t.Errorf("got %v, want one violation of %v", violations, ErrAvailable)
			}
		})
	}
}

func TestRefusalsCountsOnlyWhatWouldHaveBrokenTheGuarantee(t *testing.T) {
	h := edited(all(relist(0, 44*s),
		locked(patch("watcher", 41*s, unwritten)), locked(remove("watcher", 42*s, "c")),
		locked(patch("watcher", 50*s, unwritten)), locked(remove("watcher", 51*s, "c")), locked(remove("watcher", 52*s, "b"))))
	if writes, deletes := Refusals(h); writes != 2 || deletes != 1 {
		t.Errorf("got %d writes and %d deletes, want 2 and 1", writes, deletes)
	}
}
