package main

import "testing"

func TestTwentyDrillsCoverEveryCombination(t *testing.T) {
	counts := map[plan]int{}
	for _, p := range plans(0, 20) {
		counts[p]++
	}
	for _, bumped := range []bool{false, true} {
		for _, ack := range []ack{ackPlain, ackRestart} {
			for fault, want := range map[fault]int{noFault: 2, outage: 1, killBefore: 1, killAfter: 1} {
				if p := (plan{bumped, ack, fault}); counts[p] != want {
					t.Errorf("%s: %d drills, want %d", p, counts[p], want)
				}
			}
		}
	}
}
