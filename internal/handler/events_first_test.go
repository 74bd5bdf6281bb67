package handler

import (
	"testing"
	"time"
)

func TestTheTimeToApplyAnEventFollowsTheWrite(t *testing.T) {
	for write, want := range map[time.Duration]time.Duration{
		0: 500 * time.Microsecond, 3 * time.Millisecond: 1500 * time.Microsecond, time.Minute: 5 * time.Millisecond,
	} {
		if got := applyTime(write); got != want {
			t.Errorf("after a write of %s the client gets %s, want %s", write, got, want)
		}
	}
}

// A timer that is set to 0 would never fire.
func TestSleepExactlyEndsAndNeverEarly(t *testing.T) {
	for _, d := range []time.Duration{-time.Hour, 0, 1, 300 * time.Microsecond, 2500 * time.Microsecond} {
		began := time.Now()
		if sleepExactly(d); time.Since(began) < d {
			t.Errorf("a sleep of %s took %s", d, time.Since(began))
		}
	}
}
