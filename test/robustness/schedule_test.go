package main

import (
	"slices"
	"testing"
)

// steps returns the first rounds of a seed's schedule, flattened.
func steps(seed uint64, rounds int, skip ...string) (all []step) {
	for i, lanes := range schedule(seed, skip) {
		if i == rounds {
			break
		}
		all = append(all, slices.Concat(lanes...)...)
	}
	return all
}

func TestASeedFixesTheScheduleAndEveryKindOfFaultComes(t *testing.T) {
	const rounds = 3 * restoreEvery
	if !slices.Equal(steps(1, rounds), steps(1, rounds)) || slices.Equal(steps(1, rounds), steps(2, rounds)) {
		t.Error("the schedule does not follow from the seed")
	}
	for _, kind := range faultKinds {
		is := func(s step) bool { return s.kind == kind.name }
		if !slices.ContainsFunc(steps(1, rounds), is) || slices.ContainsFunc(steps(1, rounds, kind.name), is) {
			t.Errorf("%s is never scheduled, or cannot be skipped", kind.name)
		}
	}
}
