package guard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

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
		next, ok := nextBeat(series, at)
		if late := next.Sub(acknowledged[i+1]); !ok || late < 0 || late > beatBreak && !at.Before(series[0].First) {
			t.Fatalf("the beat after number %d is dated %s late (%t)", i, late, ok)
		}
	}
	if _, ok := nextBeat(series, renewed[len(renewed)-1]); ok || len(series) != maxBeats {
		t.Errorf("the last beat has a next (%t), or %d series are kept", ok, len(series))
	}
}

func TestARestartedPawlKnowsWhenItSawWhatIsLostAndWhatItWatched(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "kept", "updated")
	_, watch := r.admit(Watch, nodes)
	r.patrolOnce()
	watch.Close()
	restore, backedUp := r.snapshot(), time.Now()
	r.write(nodes, "updated")
	seen := time.Now().Add(time.Millisecond)
	r.save()
	restore(1000)

	r.locked(r.stop)
	r.tasks.Wait()
	var err error
	r.Guard, err = New(r.config)
	must(t, err)
	r.patrolOnce()
	incident, err := r.Incident(t.Context(), 1)
	must(t, err)
	if b := incident.Bounds; len(b) != 1 || b[0].Side != ledger.Before || b[0].Time.Before(backedUp) || b[0].Time.After(seen) {
		t.Errorf("the bounds are %v, want one between %s and %s", b, backedUp, seen)
	}
	if want := []ledger.Resource{{Name: "nodes"}}; !slices.Equal(incident.Watches.Whole, want) {
		t.Errorf("the watches are %v, want %v", incident.Watches, want)
	}
}

func TestLongNamesTakeMoreOfTheInventory(t *testing.T) {
	s := newRecords(100)
	for n := range 1000 {
		key := ledger.Key{Resource: ledger.Resource{Name: "roles"}, Name: strings.Repeat("x", 3*slotSize) + fmt.Sprint(n%500)}
		for _, uid := range []string{"u", strings.Repeat("u", slotSize), "u"} {
			s.put(ledger.Object{Ref: ledger.Ref{Key: key}, Sighting: consistency.Sighting{UID: uid, Revision: consistency.Revision(n + 1)}}, time.Time{})
		}
	}
	if s.count < 20 || s.count > 25 || s.slots != 4*s.count {
		t.Errorf("%d objects take %d slots", s.count, s.slots)
	}
	if s.drop(s.resources[ledger.Resource{Name: "roles"}]); s.slots != 0 {
		t.Errorf("%d slots stay taken", s.slots)
	}
}
