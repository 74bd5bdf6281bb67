package validate

import (
	"testing"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

func TestEachDeleteOfOneUIDGetsItsOwnDeletion(t *testing.T) {
	version := func(revision int64, deleted bool, seen history.Time) history.Change {
		return history.Change{Resource: things.Resource, Object: history.Object{Name: "b", Revision: revision}, UID: "b", Deleted: deleted, Seen: seen}
	}
	first, second := operate("deleter", history.Delete, 2*s), operate("deleter", history.Delete, 8*s)
	first.UID, second.UID = "b", "b"
	h := &history.History{
		Eras: []history.Era{{Ended: 10 * s, Base: 1, Last: 4, Changes: []history.Change{
			version(1, false, 0), version(2, true, 3*s), version(3, false, 6*s), version(4, true, 9*s),
		}}},
		Operations: []history.Operation{first, second},
	}
	all := newTimeline(h, 0).all
	if all[1].latest != first.Return || all[2].latest != 6*s || all[3].latest != second.Return {
		t.Errorf("the changes were committed by %s, %s and %s", all[1].latest, all[2].latest, all[3].latest)
	}
}
