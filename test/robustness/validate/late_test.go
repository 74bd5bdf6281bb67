package validate

import (
	"slices"
	"testing"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// In good(), a is written by 10.1 s.

func late(began, ended history.Time) edit {
	return func(h *history.History) { h.Late = []history.Lateness{{Began: began, Ended: ended, By: 2 * s}} }
}

func TestLateStorageExcusesOnlyWhatRestsOnALateList(t *testing.T) {
	stale := func(user string, at history.Time) edit { return add(as(history.Quorum, 0, list(user, at, 2, a1, b2))) }
	cached := func(op *history.Operation) { op.Served = "cache" }
	for name, test := range map[string]struct {
		edit   edit
		breaks []error
	}{
		"a first list":           {all(late(9*s, 20*s), stale("new", 11*s)), nil},
		"a get from the cache":   {all(late(9*s, 20*s), add(with(get("new", 11*s, "a", a1), cached))), nil},
		"a get from storage":     {all(late(9*s, 20*s), add(get("new", 11*s, "a", a1))), []error{ErrFreshStart}},
		"the session's write":    {all(late(9*s, 20*s), stale("writer", 11*s)), []error{ErrMonotonic}},
		"later than storage":     {all(late(9*s, 20*s), stale("new", 13*s)), []error{ErrFreshStart, ErrLinearizable}},
		"a write from before it": {all(late(11*s, 20*s), stale("new", 11*s)), []error{ErrFreshStart, ErrLinearizable}},
		"once it is over":        {all(late(9*s, 10*s+s/2), stale("new", 11*s)), []error{ErrFreshStart, ErrLinearizable}},
	} {
		t.Run(name, func(t *testing.T) {
			var broken []error
			for _, violation := range Check(edited(test.edit)) {
				broken = append(broken, violation.Of)
			}
			if !slices.Equal(broken, test.breaks) {
				t.Errorf("got %v, want %v", broken, test.breaks)
			}
		})
	}
}
