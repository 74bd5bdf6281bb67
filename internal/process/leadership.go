package process

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// maxEnded bounds the Leases that are read for one write.
const maxEnded = 4

// A leadership is the terms of one process.
type leadership struct {
	terms map[types.NamespacedName]*term
	// turnedAway is the first and the latest of the acquisitions that got 409 in a row.
	turnedAway struct{ first, latest time.Time }
}

// A Verdict says whether a process may write. The zero value is for one that has never led.
type Verdict struct {
	// Named is set if the verdict is about Leases that --leader-lease names. Otherwise it is only counted.
	Named bool
	// Until is when the process's last term will end or, while a release waits for its open writes, would have ended.
	Until time.Time
	// Ended lists its Leases, the latest first, if it holds none of them. They must be read before a write is refused.
	Ended []Lease
	// Read is when all of those were last read and found not to be the process's, or zero.
	Read time.Time
}

// StopsOpenWrites reports whether the writes that have left must be cancelled too.
func (v Verdict) StopsOpenWrites() bool { return len(v.Ended) > 0 && v.Until.IsZero() }

// judge decides by the named Leases that the process has held or, if there are none, by all. One term that runs is enough.
func (l *leadership) judge(now time.Time) (v Verdict) {
	for name, t := range l.terms {
		if t.outlived(now) {
			delete(l.terms, name)
		} else if t.lease.Named {
			v.Named = true
		}
	}
	var ended []*term
	for _, t := range l.terms {
		switch {
		case t.lease.Named != v.Named:
		case !t.runs(now):
			ended = append(ended, t)
		case !t.lease.Timed():
			return Verdict{}
		default:
			v.Until = later(v.Until, t.ends)
		}
	}
	if !v.Until.IsZero() || len(ended) == 0 {
		return v
	}
	slices.SortFunc(ended, func(a, b *term) int { return b.ends.Compare(a.ends) })
	v.Read = now
	for _, t := range ended[:min(len(ended), maxEnded)] {
		if t.state == released && now.Before(t.ends) {
			v.Until = later(v.Until, t.ends)
		}
		if v.Ended = append(v.Ended, t.lease); t.state < lapsed {
			v.Read = time.Time{}
		} else if t.read.Before(v.Read) {
			v.Read = t.read
		}
	}
	return v
}

// keeps reports whether a write surely only renews. An empty holder keeps the one that the Lease has.
func (l *leadership) keeps(write Lease, now time.Time) bool {
	t := l.terms[write.Name]
	return write.Holder == "" || t != nil && t.lease.Holder == write.Holder && t.runs(now)
}

// send follows a renewal as it leaves.
func (l *leadership) send(write Lease, now time.Time) {
	if t := l.terms[write.Name]; t != nil && (write.Holder == "" || write.Holder == t.lease.Holder) {
		t.send(renewal{write.Renewed, now})
	}
}

// commit follows a write, sent at some time, that has made the process a Lease's holder. It returns the term, if it is kept.
func (l *leadership) commit(stored Lease, sent time.Time) *term {
	t := l.terms[stored.Name]
	switch {
	case t != nil && t.lease.Holder == stored.Holder && !sent.After(t.released):
		return nil // The release has overtaken it.
	case t == nil && !l.makeRoom(stored.Named):
		return nil
	case t == nil || t.lease.Holder != stored.Holder:
		t = &term{}
		l.terms[stored.Name] = t
	case t.state == renewed && sent.Before(t.sent[0].at):
		return t // A later renewal was answered first.
	}
	t.commit(stored, sent)
	l.turnedAway.first = time.Time{}
	return t
}

// makeRoom forgets the term that ends first, if there are too many. A named one gives way only to another.
func (l *leadership) makeRoom(named bool) bool {
	if l.terms == nil {
		l.terms = map[types.NamespacedName]*term{}
	}
	if len(l.terms) < maxLeases {
		return true
	}
	terms := slices.DeleteFunc(slices.Collect(maps.Values(l.terms)), func(t *term) bool { return t.lease.Named && !named })
	if len(terms) > 0 {
		delete(l.terms, slices.MinFunc(terms, func(a, b *term) int { return a.ends.Compare(b.ends) }).lease.Name)
	}
	return len(terms) > 0
}

// release ends a term, and returns it if it was running.
func (l *leadership) release(name types.NamespacedName, now time.Time) *term {
	t := l.terms[name]
	if t == nil || !t.runs(now) {
		return nil
	}
	t.state, t.released = released, now
	return t
}

// turnsAway reports whether an acquisition by a process whose view is behind gets 409. A late leader is better than none.
func (l *leadership) turnsAway(duration time.Duration, arrived, now time.Time) bool {
	away := &l.turnedAway
	if away.first.IsZero() || arrived.Sub(away.latest) > duration {
		away.first = arrived
	}
	away.latest = now
	return now.Sub(away.first) < duration
}

// restarted forgets the terms from before the containers of the process's pod began to run. Both times are its node's.
func (l *leadership) restarted(running time.Time) {
	maps.DeleteFunc(l.terms, func(_ types.NamespacedName, t *term) bool {
		return !t.lease.Renewed.IsZero() && running.After(t.lease.Renewed)
	})
}
