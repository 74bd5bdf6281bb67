package rules

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func TestWhatALostObjectSaysOfAWatchCache(t *testing.T) {
	var absent consistency.Sighting
	old, lost := consistency.Sighting{UID: "a", Revision: 5}, consistency.Sighting{UID: "a", Revision: 9}
	later, successor := consistency.Sighting{UID: "a", Revision: 20}, consistency.Sighting{UID: "b", Revision: 20}
	vanished, reverted, resurrected := ledger.Loss{Recorded: lost}, ledger.Loss{Recorded: lost, Found: old}, ledger.Loss{Recorded: old, Found: old}
	for name, c := range map[string]struct{ got, want Condition }{
		"keeps a vanished object":       {judgeCache(vanished, lost, absent, false), Poisoned},
		"keeps it beside its successor": {judgeCache(vanished, lost, successor, false), Poisoned},
		"keeps a lost update":           {judgeCache(reverted, lost, old, false), Poisoned},
		"lacks what came back":          {judgeCache(resurrected, absent, old, false), Poisoned},
		"agrees on an absence":          {judgeCache(vanished, absent, absent, false), Inconclusive},
		"lacks what shows poison":       {judgeCache(vanished, absent, absent, true), Clean},
		"agrees on the old state":       {judgeCache(reverted, old, old, false), Clean},
		"merely lags":                   {judgeCache(reverted, old, later, false), Inconclusive},
		"lags a deletion":               {judgeCache(reverted, old, absent, false), Inconclusive},
		"was overwritten":               {judgeCache(vanished, successor, successor, false), Inconclusive},
	} {
		if c.got != c.want {
			t.Errorf("a cache that %s: %s, want %s", name, c.got, c.want)
		}
	}
}

func TestPolicy(t *testing.T) {
	inCore := func(r ledger.Resource) bool { return r.Group != "metrics.k8s.io" }
	for rules, want := range map[string]string{
		"":                                 "core false, metrics false",
		"resync":                           "core true, metrics true",
		"metrics.k8s.io=resync":            "core false, metrics true",
		"core=resync":                      "core true, metrics false",
		"resync metrics.k8s.io=fence":      "core true, metrics false",
		"resync example.com=fence":         "core false, metrics true",
		"ignore":                           "is not fence",
		"=fence":                           "names no API group",
		"apps=resync":                      "write core=resync",
		"a.example=fence a.example=resync": "contradicts",
	} {
		policy, err := ParsePolicy(strings.Fields(rules))
		got := fmt.Sprintf("core %t, metrics %t", policy.resyncs("core", inCore), policy.resyncs("metrics.k8s.io", func(r ledger.Resource) bool { return !inCore(r) }))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("--on-rollback %q: got %q, want %q", rules, got, want)
		}
	}
}

// The series must never claim that the next heartbeat came sooner than it did, and is close while nothing was forgotten.
func TestTheNextBeatIsNeverTooEarly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var series []ledger.Beats
	var renewed, acknowledged []time.Time
	for now := time.Unix(1e9, 0); len(renewed) < 2000; {
		pause := time.Second
		if random.IntN(30) == 0 {
			pause = time.Duration(random.IntN(600_000)) * time.Millisecond
		}
		renewed = append(renewed, now.Add(pause+time.Microsecond))
		now = now.Add(pause + time.Duration(1+random.IntN(500))*time.Millisecond)
		acknowledged = append(acknowledged, now)
		series = withBeat(series, renewed[len(renewed)-1], now)
	}
	for i, at := range renewed[:len(renewed)-1] {
		next, ok := NextBeat(series, at)
		if late := next.Sub(acknowledged[i+1]); !ok || late < 0 || late > beatBreak && !at.Before(series[0].First) {
			t.Fatalf("the beat after number %d is dated %s late (%t)", i, late, ok)
		}
	}
	if _, ok := NextBeat(series, renewed[len(renewed)-1]); ok || len(series) != maxBeats {
		t.Errorf("the last beat has a next (%t), or %d series are kept", ok, len(series))
	}
}
