package pawltest

import (
	"slices"
	"testing"
)

func TestATestsOwnFlagsWin(t *testing.T) {
	got := without([]string{"--cache=none", "--cache-memory=1Gi", "--mode=observe"}, []string{"--cache=auto", "--mode", "enforce"})
	if want := []string{"--cache-memory=1Gi"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFindCrash(t *testing.T) {
	for log, want := range map[string]bool{
		"level=INFO msg=serving\n":                          false,
		"==================\nWARNING: DATA RACE\nRead at":   true,
		"serving\npanic: runtime error: index out of range": true,
		"fatal error: concurrent map writes":                true,
		`level=WARN msg="http2: panic serving 127.0.0.1:1"`: true,
	} {
		if got := findCrash(log) != nil; got != want {
			t.Errorf("findCrash(%q) = %t, want %t", log, got, want)
		}
	}
}
