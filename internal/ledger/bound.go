package ledger

import "time"

// A Side says how the moment that storage went back to lies to a Bound's time.
type Side string

// The sides.
const (
	After  Side = "after"
	Before Side = "before"
	// ProbablyBefore rests on an object that is gone, and which somebody may simply have deleted.
	ProbablyBefore Side = "probablyBefore"
)

// A Bound limits the clock time of the state that storage went back to.
type Bound struct {
	Side Side      `json:"side"`
	Time time.Time `json:"time"`
	// Basis says what happened at that time, as in "pawl wrote the last heartbeat that survived".
	Basis string `json:"basis"`
}

func (b Bound) key() string { return string(b.Side) + b.Time.UTC().String() }

func (w Watches) merged(other Watches) Watches {
	return Watches{Whole: union(w.Whole, other.Whole, itself), Partial: union(w.Partial, other.Partial, itself)}
}
