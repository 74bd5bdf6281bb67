package process

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// termMargin comes off a Lease's duration: a write that was let through must commit before a successor can lead.
	termMargin = time.Second
	// A shorter Lease would leave no room for a renewal within its term, and a longer one is a mistake.
	minLeaseDuration, maxLeaseDuration = 3 * time.Second, 24 * time.Hour
	// maxUnanswered is how many renewals of one Lease are remembered while their outcome is unknown.
	maxUnanswered = 16
)

// A Lease is the record of one election. It has no holder if it is released or absent.
type Lease struct {
	Name     types.NamespacedName
	Holder   string
	Duration time.Duration
	// Renewed is by the holder's clock. It may be zero.
	Renewed time.Time
	Version string
	// Named is set if --leader-lease names it.
	Named bool
}

// Timed reports whether pawl can count terms by the Lease's duration.
func (l Lease) Timed() bool { return l.Duration >= minLeaseDuration && l.Duration <= maxLeaseDuration }

// Repeats reports whether a record neither takes nor renews an earlier one, as when only a label has changed.
func (l Lease) Repeats(earlier Lease) bool {
	return l.Holder == earlier.Holder && l.Renewed.Equal(earlier.Renewed) && (!l.Renewed.IsZero() || l.Version == earlier.Version)
}

// A termState says what pawl last learnt of a term.
type termState int

const (
	renewed    termState = iota // through pawl
	elsewhere                   // The Lease was renewed by another way.
	unreadable                  // No credential may read the Lease, so pawl cannot tell.
	lapsed                      // It has run out, and nobody else holds the Lease.
	released
	succeeded // Another holds the Lease.
)

// A term is one process's hold on one Lease.
type term struct {
	lease Lease
	state termState
	ends  time.Time
	// sent are the renewals that may have been committed, since the first of the latest known second.
	sent []renewal
	// read is when the Lease was last read, and released when the process last began to give it up.
	read, released time.Time
	// hungUp is set if the client has closed all its connections since its last renewal.
	hungUp bool
}

// A renewal is a write that keeps or takes a Lease, with the moment before it left pawl.
type renewal struct {
	renewed, at time.Time
}

func (t *term) runs(now time.Time) bool {
	return t.state < lapsed && (now.Before(t.ends) || !t.lease.Timed())
}

func (t *term) send(r renewal) {
	if len(t.sent) == maxUnanswered {
		t.sent = slices.Delete(t.sent, 1, 2) // The first may be the one that the term counts from.
	}
	t.sent = append(t.sent, r)
}

// commit follows a renewal that was stored. Electors compare records to the second, so a successor may be counting from
// the first write of that second.
func (t *term) commit(stored Lease, at time.Time) {
	sameSecond := func(r renewal) bool { return !r.renewed.IsZero() && r.renewed.Unix() == stored.Renewed.Unix() }
	if i := slices.IndexFunc(t.sent, sameSecond); i >= 0 && t.sent[i].at.Before(at) {
		at = t.sent[i].at
	}
	t.sent = slices.DeleteFunc(t.sent, func(r renewal) bool { return !r.at.After(at) || sameSecond(r) })
	t.sent = slices.Insert(t.sent, 0, renewal{stored.Renewed, at})
	t.lease, t.state, t.ends = stored, renewed, at.Add(stored.Duration-termMargin)
}

// found follows a read of the Lease that began after the term had ended.
func (t *term) found(stored Lease, now time.Time) {
	if t.runs(now) {
		return // It was renewed meanwhile.
	}
	t.read = now
	ours := slices.IndexFunc(t.sent, func(r renewal) bool { return !r.renewed.IsZero() && r.renewed.Equal(stored.Renewed) })
	switch {
	case stored.Holder != t.lease.Holder && stored.Holder != "":
		t.state = succeeded
	case stored.Repeats(t.lease) && t.state == succeeded && now.Before(t.ends):
		t.state = renewed // The answer to an earlier holder's write came late.
	case stored.Holder == "" || stored.Repeats(t.lease):
		t.state = max(t.state, lapsed)
	case ours >= 0 && t.sent[ours].at.After(t.released):
		// The renewal was committed, though its answer was lost or is still on its way.
		if t.commit(stored, t.sent[ours].at); !t.runs(now) {
			t.state = lapsed
		}
	case ours < 0:
		t.lease, t.state, t.ends = stored, elsewhere, now.Add(stored.Duration-termMargin)
	}
}

// forbidden follows a read that no credential may make. Without other evidence, the holder may be renewing by another way.
func (t *term) forbidden(now time.Time) {
	if t.read = now; t.state < lapsed && !t.runs(now) {
		t.state, t.ends = unreadable, now.Add(t.lease.Duration-termMargin)
	}
}

// outlived reports whether the caller must be a later process than the one that led. Clients also hang up without
// restarting, so where nobody has taken the Lease over, a standby first gets its time to do so.
func (t *term) outlived(now time.Time) bool {
	return t.hungUp && (t.state >= released || t.state == lapsed && now.After(t.ends.Add(t.lease.Duration)))
}
