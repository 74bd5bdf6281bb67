package validate

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const s = time.Second

var (
	a1 = history.Object{Name: "a", Revision: 1, Write: 1, Side: "left"}
	b2 = history.Object{Name: "b", Revision: 2, Write: 2, Side: "left"}
	a3 = history.Object{Name: "a", Revision: 3, Write: 3, Side: "right"}
	b4 = history.Object{Name: "b", Revision: 4, Write: 2, Side: "left"} // b's deletion
	// After the restore to revision 2.
	b3 = history.Object{Name: "b", Revision: 3, Write: 5, Side: "left"}

	things = history.Scope{Resource: "things"}
)

// good has one replica. Object a is written at 10 s and b deleted at 12 s. At 30 s a restore undoes both; its incident
// is acknowledged at 40 s, and b is written at 45 s.
func good() *history.History {
	change := func(o history.Object, seen history.Time) history.Change {
		return history.Change{Resource: things.Resource, Object: o, UID: o.Name, Deleted: o == b4, Seen: seen}
	}
	h := &history.History{
		Replicas: 1,
		Eras: []history.Era{
			{Ended: 30 * s, Base: 2, LostAfter: 2, Last: 4, Changes: []history.Change{change(a1, 0), change(b2, 0), change(a3, 11*s), change(b4, 13*s)}},
			{Began: 31 * s, Ended: 60 * s, Base: 2, Last: 3, Changes: []history.Change{change(a1, 31*s), change(b2, 31*s), change(b3, 46*s)}},
		},
		Outages:   []history.Outage{{Replicas: []int{0}, Began: 30 * s, Ended: 40 * s}},
		Incidents: []history.Incident{{ID: "1", Found: 33 * s, Acknowledging: 39 * s, Acknowledged: 40 * s}},
		Watches: []history.Watch{{Client: client("watcher"), Scope: things, From: 2, Asked: s, Began: 2 * s, Ended: 40 * s, Events: []history.Event{
			{Type: history.Modified, Object: a3, At: 11 * s},
			{Type: history.Bookmark, Object: history.Object{Revision: 3}, At: 12 * s},
			{Type: history.Deleted, Object: b4, At: 13 * s},
		}}},
		Informers: []history.Informer{{Resource: things.Resource, Final: []history.Object{b3, a1}, Until: 3, Events: []history.Event{
			{Object: a1, At: s}, {Object: a3, At: 11 * s}, {Object: a1, At: 41 * s},
		}}},
	}
	h.Operations = []history.Operation{
		patch("writer", 10*s, a3), remove("deleter", 12*s, "b"), patch("writer", 45*s, b3),
		list("writer", 2*s, 2, a1, b2), list("deleter", 2*s, 2, a1, b2), list("watcher", s, 2, a1, b2),
		list("reader", 5*s, 2, a1, b2), list("reader", 14*s, 2, a1, b2), list("reader", 22*s, 4, a3), list("reader", 41*s, 2, a1, b2),
	}
	return h
}

func client(user string) history.Client {
	return history.Client{User: user, Process: int64(user[0])<<8 | int64(user[1])}
}

func operate(user string, verb history.Verb, at history.Time, objects ...history.Object) history.Operation {
	return history.Operation{Client: client(user), Scope: things, Verb: verb, Call: at, Return: at + s/10, Code: 200, Objects: objects}
}

func patch(user string, at history.Time, o history.Object) history.Operation {
	op := operate(user, history.Patch, at, o)
	op.Name, op.Write = o.Name, o.Write
	return op
}

// remove is a delete of an object whose UID is its name.
func remove(user string, at history.Time, name string) history.Operation {
	op := operate(user, history.Delete, at)
	op.Name, op.UID = name, name
	return op
}

func list(user string, at history.Time, revision int64, objects ...history.Object) history.Operation {
	op := operate(user, history.List, at, objects...)
	op.Form, op.Revision = history.Any, revision
	return op
}

func get(user string, at history.Time, name string, found ...history.Object) history.Operation {
	op := operate(user, history.Get, at, found...)
	if op.Form, op.Name = history.Any, name; len(found) == 0 {
		op.Code = 404
	}
	return op
}

type edit = func(*history.History)

func add(ops ...history.Operation) edit {
	return func(h *history.History) { h.Operations = append(h.Operations, ops...) }
}

func with(op history.Operation, change func(*history.Operation)) history.Operation {
	change(&op)
	return op
}

func as(form history.Form, asked int64, op history.Operation) history.Operation {
	op.Form, op.Asked = form, asked
	return op
}

func events(change func([]history.Event) []history.Event) edit {
	return func(h *history.History) { h.Watches[0].Events = change(h.Watches[0].Events) }
}

func delay(es []history.Event) []history.Event {
	es[2].At = 23 * s
	return es
}

func edited(e edit) *history.History {
	h := good()
	e(h)
	return h
}

func TestGoodHistoriesPass(t *testing.T) {
	refused := func(op *history.Operation) { op.Code = 503 }
	for name, e := range map[string]edit{
		"as it is":                              add(),
		"an exact read of the past":             add(as(history.Exact, 2, list("writer", 20*s, 2, a1, b2))),
		"a quorum read beside a write":          add(as(history.Quorum, 0, list("new", 10*s, 2, a1, b2))),
		"an old revision that lacks nothing":    add(with(list("new", 11*s, 2, b2), func(op *history.Operation) { op.Name = "b" })),
		"a revision from before the record":     add(with(list("new", s, 1, a1), func(op *history.Operation) { op.Name = "a" })),
		"a list by selector":                    add(with(list("new", 11*s, 3, b2), func(op *history.Operation) { op.Side = "left" })),
		"an absence beside the deletion":        add(get("new", 12*s, "b")),
		"a read before the rollback is noticed": add(list("reader", 32*s, 4, a3)),
		"a refusal behind the fence":            add(with(list("reader", 35*s, 0), refused)),
		"a refused delete beside another":       add(with(remove("new", 12*s, "b"), refused)),
		"a write after an informer has stopped": func(h *history.History) {
			h.Informers[0].Final, h.Informers[0].Until = []history.Object{a1, b2}, 2
		},
		"a refused delete beside an unanswered one": func(h *history.History) {
			h.Operations[1].Code = 0
			add(with(remove("new", 12*s, "b"), refused))(h)
		},
		"an event that an outage delays": func(h *history.History) {
			events(delay)(h)
			h.Outages = append(h.Outages, history.Outage{Replicas: []int{0}, Began: 15 * s, Ended: 16 * s})
		},
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(edited(e)); len(violations) > 0 {
				t.Errorf("got %v", violations)
			}
		})
	}
}

// badHistories holds, for each error, edits that must cause it.
var badHistories = map[error]map[string]edit{
	ErrFreshStart: {
		"a stale first list":    add(list("new", 11*s, 2, a1, b2)),
		"a stale first get":     add(get("new", 11*s, "a", a1)),
		"a false absence":       add(get("new", 11*s, "b")),
		"a stale second answer": add(get("new", 11*s, "b", b2), get("new", 12*s, "a", a1)),
	},
	ErrMonotonic: {
		"older than its own write":  add(get("writer", 11*s, "a", a1)),
		"older than its own delete": add(list("deleter", 13*s, 3, a3, b2)),
		"older than a list":         add(list("reader", 13*s, 3, a3, b2)),
		"older than an event":       add(list("watcher", 14*s, 3, a3, b2)),
		"older than an absence":     add(get("writer", 13*s, "b"), get("writer", 14*s, "b", b2)),
		"an informer goes back":     func(h *history.History) { h.Informers[0].Events[2].At = 20 * s },
	},
	ErrLiveWatches: {
		"a gap":                      events(func(es []history.Event) []history.Event { return es[2:] }),
		"a bookmark past an event":   events(func(es []history.Event) []history.Event { return es[1:] }),
		"a repeat":                   events(func(es []history.Event) []history.Event { return slices.Insert(es, 0, es[0]) }),
		"a step back":                events(func(es []history.Event) []history.Event { return append(es, es[1]) }),
		"a late event":               events(delay),
		"silence":                    events(func(es []history.Event) []history.Event { return es[:2] }),
		"an event out of scope":      func(h *history.History) { h.Watches[0].Side = "left" },
		"an informer that is behind": func(h *history.History) { h.Informers[0].Final[0] = b2 },
	},
	ErrSilentRollback: {
		"no incident":                 func(h *history.History) { h.Incidents = nil },
		"a read behind the fence":     add(list("reader", 34*s, 2, a1, b2)),
		"a write behind the fence":    add(patch("writer", 34*s, a1)),
		"an unchecked first read":     add(list("new", 32*s, 2, a1, b2)),
		"a lost object after the ack": add(get("reader", 42*s, "a", a3)),
		"a late fence": func(h *history.History) {
			h.Incidents[0].Found = 38 * s
			add(list("reader", 37*s, 2, a1, b2))(h)
		},
		"a watch that goes on": events(func(es []history.Event) []history.Event {
			return append(es, history.Event{Type: history.Modified, Object: b3, At: 46 * s})
		}),
	},
	ErrTransparent: {
		"a short list":               add(list("reader", 6*s, 2, a1)),
		"a revision from the future": add(list("new", 20*s, 9, a3)),
		"an object never written":    add(get("new", 6*s, "a", history.Object{Name: "a", Revision: 2})),
		"older than asked":           add(as(history.NotOlderThan, 3, list("reader", 11*s, 2, a1, b2))),
		"not the exact revision":     add(as(history.Exact, 2, list("writer", 11*s, 3, a3, b2))),
		"too stale":                  add(list("reader", 16*s, 2, a1, b2)),
		"a read without rights":      add(with(list("new", 6*s, 2, a1, b2), func(op *history.Operation) { op.NoRights = true })),
		"a write never committed":    add(patch("new", 6*s, history.Object{Name: "a", Revision: 2, Write: 9})),
		"a refused write committed":  func(h *history.History) { h.Operations[0].Code = 503 },
		"a locked write committed":   func(h *history.History) { h.Operations[0].Code = 423 },
		"a locked delete committed":  func(h *history.History) { h.Operations[1].Code = 423 },
		"a write committed twice": func(h *history.History) {
			again := h.Eras[0].Changes[2]
			again.Revision, again.Seen = 5, 29*s
			h.Eras[0].Changes, h.Eras[0].Last = append(h.Eras[0].Changes, again), 5
		},
	},
	ErrLinearizable: {
		"a stale quorum read":                     add(as(history.Quorum, 0, get("reader", 11*s, "a", a1))),
		"a stale read under --reads=linearizable": func(h *history.History) { h.Linearizable = true },
	},
	ErrAvailable: {
		"a refusal":   add(with(list("reader", 6*s, 0), func(op *history.Operation) { op.Code = 503 })),
		"no reads":    func(h *history.History) { h.Operations = h.Operations[:3] },
		"a long wait": add(list("reader", 55*s, 3, a1, b3)),
	},
	ErrFalseIncident: {
		"with no restore":     func(h *history.History) { h.Incidents = append(h.Incidents, history.Incident{ID: "0", Found: 29 * s}) },
		"two for one restore": func(h *history.History) { h.Incidents = append(h.Incidents, history.Incident{ID: "2", Found: 50 * s}) },
	},
}

func TestBadHistoriesAreRejected(t *testing.T) {
	for want, edits := range badHistories {
		for name, e := range edits {
			t.Run(want.Error()+"/"+name, func(t *testing.T) {
				if violations := Check(edited(e)); !slices.ContainsFunc(violations, func(v Violation) bool { return v.Breaks(want) }) {
					t.Errorf("got %v", violations)
				}
			})
		}
	}
}

func TestASavedHistoryGetsTheSameVerdictAndAPicture(t *testing.T) {
	h, path := edited(badHistories[ErrLinearizable]["a stale quorum read"]), filepath.Join(t.TempDir(), "history.json.gz")
	if err := h.Save(path); err != nil {
		t.Fatal(err)
	}
	loaded, err := history.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(h, loaded); diff != "" {
		t.Error(diff)
	}
	if violations := Check(loaded); len(violations) != 1 || len(violations[0].Picture) == 0 {
		t.Errorf("got %v, want one violation with a picture", violations)
	}
}
