package process

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const leaseDuration = 15 * time.Second

var (
	leaderLease = types.NamespacedName{Namespace: "ns", Name: "leader"}
	start       = time.Unix(1_000_000, 0)
)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

func record(holder string, renewed time.Time) Lease {
	return Lease{Name: leaderLease, Holder: holder, Duration: leaseDuration, Renewed: renewed, Named: true}
}

func (l *leadership) renew(stored Lease, sent time.Time) *term {
	l.send(stored, sent)
	return l.commit(stored, sent)
}

// refuses judges as the handler does: by the terms, and again after reading the Lease.
func (l *leadership) refuses(stored Lease, now time.Time) bool {
	if len(l.judge(now).Ended) > 0 {
		l.terms[stored.Name].found(stored, now)
	}
	return len(l.judge(now).Ended) > 0
}

func TestTermsEnd(t *testing.T) {
	first := record("a", at(0))
	for name, tc := range map[string]struct {
		then    func(*leadership, *term)
		stored  Lease
		now     float64
		refused bool
	}{
		"within the term":            {stored: first, now: 13.9},
		"a second before the Lease":  {stored: first, now: 14, refused: true},
		"held by another":            {stored: record("b", at(16)), now: 17, refused: true},
		"deleted":                    {stored: Lease{Name: leaderLease}, now: 17, refused: true},
		"renewed by another way":     {stored: record("a", at(10)), now: 17},
		"renewed in the same second": {func(l *leadership, _ *term) { l.renew(record("a", at(0.9)), at(0.9)) }, record("a", at(0.9)), 14.5, true},
		"renewed in the next second": {func(l *leadership, _ *term) { l.renew(record("a", at(1)), at(1)) }, record("a", at(1)), 14.5, false},
		"a renewal's answer lost":    {func(l *leadership, _ *term) { l.send(record("a", at(5)), at(5)) }, record("a", at(5)), 18, false},
		"and that term over too":     {func(l *leadership, _ *term) { l.send(record("a", at(5)), at(5)) }, record("a", at(5)), 19, true},
		"released":                   {func(l *leadership, _ *term) { l.release(leaderLease, at(1)) }, record("", at(1)), 2, true},
		"a renewal behind a release": {func(l *leadership, _ *term) {
			l.release(leaderLease, at(2))
			l.commit(record("a", at(1)), at(1))
		}, record("", at(2)), 3, true},
		"nobody may read the Lease":    {func(_ *leadership, t *term) { t.forbidden(at(20)) }, first, 21, false},
		"hung up, with a successor":    {func(_ *leadership, t *term) { t.hungUp = true }, record("b", at(16)), 17, false},
		"hung up, with none yet":       {func(_ *leadership, t *term) { t.hungUp = true }, first, 17, true},
		"hung up, and none has come":   {func(_ *leadership, t *term) { t.hungUp = true }, first, 30, false},
		"its containers restarted":     {func(l *leadership, _ *term) { l.restarted(at(3)) }, first, 17, false},
		"its containers ran all along": {func(l *leadership, _ *term) { l.restarted(at(-3)) }, first, 17, true},
		"it holds another named Lease": {func(l *leadership, _ *term) { l.renew(otherLease(true), at(10)) }, first, 17, false},
		"it holds an unnamed Lease":    {func(l *leadership, _ *term) { l.renew(otherLease(false), at(10)) }, first, 17, true},
	} {
		var l leadership
		if held := l.renew(first, at(0)); tc.then != nil {
			tc.then(&l, held)
		}
		if got := l.refuses(tc.stored, at(tc.now)); got != tc.refused {
			t.Errorf("%s: refused is %t", name, got)
		}
	}
}

func otherLease(named bool) Lease {
	other := record("a", at(10))
	other.Name.Name, other.Named = "other", named
	return other
}

func TestManyLeasesDoNotPushOutANamedOne(t *testing.T) {
	var l leadership
	l.renew(record("a", at(0)), at(0))
	for i := range 3 * maxLeases {
		lease := otherLease(false)
		lease.Name.Name = fmt.Sprint(i)
		l.renew(lease, at(10))
	}
	if len(l.terms) > maxLeases || !l.refuses(record("a", at(0)), at(17)) {
		t.Errorf("%d terms, and the verdict %+v", len(l.terms), l.judge(at(17)))
	}
}

func TestAcquisitionsAreTurnedAwayForOneDuration(t *testing.T) {
	var l leadership
	for _, try := range []struct {
		arrived float64
		away    bool
	}{{0, true}, {6, true}, {12, true}, {16, false}, {100, true}} {
		if got := l.turnsAway(leaseDuration, at(try.arrived), at(try.arrived+2)); got != try.away {
			t.Errorf("at %v s: turned away is %t", try.arrived, got)
		}
	}
}

// An elector follows client-go's rules, with a clock of its own and a pawl that shares nothing with the others'.
type elector struct {
	leadership
	name string
	skew time.Duration
	// seen is the record that it last read, and since when it has looked the same, to the second.
	seen        Lease
	since       time.Time
	frozenUntil time.Time
	// safeUntil is how long its latest committed renewal makes it the rightful leader, whatever pawl was told.
	safeUntil time.Time
}

// A simulation is one Lease, and messages that take any time and may lose their answers.
type simulation struct {
	*rand.Rand
	now     time.Time
	stored  Lease
	pending []message
	// allowed is when each holder's writes were last let through.
	allowed             map[string]time.Time
	handOvers, refusals int
}

type message struct {
	due     time.Time
	deliver func()
}

func (s *simulation) after(deliver func()) {
	delay := time.Duration(s.ExpFloat64() * float64([]time.Duration{time.Millisecond, time.Second, 8 * time.Second}[s.IntN(3)]))
	s.pending = append(s.pending, message{s.now.Add(delay), deliver})
}

func (s *simulation) elect(t *testing.T, e *elector) {
	if e.seen.Holder != s.stored.Holder || e.seen.Renewed.Unix() != s.stored.Renewed.Unix() {
		e.since = s.now
	}
	if e.seen = s.stored; e.seen.Holder != "" && e.seen.Holder != e.name && s.now.Sub(e.since) < leaseDuration {
		return
	}
	write, sent := record(e.name, s.now.Add(e.skew)), s.now
	write.Version = e.seen.Version
	e.send(write, sent)
	s.after(func() {
		if write.Version != s.stored.Version {
			return
		}
		if old := s.stored.Holder; old != e.name {
			if s.handOvers++; s.now.Sub(s.allowed[old]) < termMargin {
				t.Fatalf("%s took over %s after a write by %s was let through", e.name, s.now.Sub(s.allowed[old]), old)
			}
		}
		write.Version = fmt.Sprint(s.Uint64())
		s.stored = write
		// Of an acquisition whose answer is lost pawl knows nothing, like the elector itself.
		answered := func() {
			e.commit(write, sent)
			e.safeUntil = later(e.safeUntil, sent.Add(leaseDuration-termMargin-time.Second))
		}
		if s.IntN(5) > 0 {
			s.after(answered)
		}
	})
}

func (s *simulation) write(t *testing.T, e *elector) {
	switch refused, held := e.refuses(s.stored, s.now), e.terms[leaderLease]; {
	case refused && s.stored.Holder == e.name && s.now.Before(e.safeUntil):
		t.Fatalf("the rightful leader %s was refused: %+v", e.name, held)
	case refused:
		s.refusals++
	case held != nil && held.state == renewed:
		if s.allowed[e.name] = s.now; s.stored.Holder != e.name {
			t.Fatalf("%s may write, and %s holds the Lease: %+v", e.name, s.stored.Holder, held)
		}
	}
}

func TestNoTermOverlapsTheNextAndNoneIsCutShort(t *testing.T) {
	handOvers, refusals := 0, 0
	for seed := range uint64(100) {
		s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), now: start, stored: Lease{Name: leaderLease}, allowed: map[string]time.Time{}}
		var electors []*elector
		for _, name := range []string{"a", "b", "c"} {
			electors = append(electors, &elector{name: fmt.Sprint(name, " of seed ", seed), skew: time.Duration(s.Int64N(int64(time.Hour)))})
		}
		for range 4000 {
			s.now = s.now.Add(time.Duration(s.Int64N(int64(200 * time.Millisecond))))
			if i := slices.IndexFunc(s.pending, func(m message) bool { return m.due.Before(s.now) }); i >= 0 {
				deliver := s.pending[i].deliver
				s.pending = slices.Delete(s.pending, i, i+1)
				deliver()
			}
			switch e, n := electors[s.IntN(len(electors))], s.IntN(200); {
			case s.now.Before(e.frozenUntil):
			case n < 2:
				e.frozenUntil = s.now.Add(time.Duration(s.Int64N(int64(3 * leaseDuration))))
			case n < 60:
				s.elect(t, e)
			default:
				s.write(t, e)
			}
		}
		handOvers, refusals = handOvers+s.handOvers, refusals+s.refusals
	}
	if handOvers < 300 || refusals < 300 {
		t.Errorf("only %d hand-overs and %d refusals were tried", handOvers, refusals)
	}
}
