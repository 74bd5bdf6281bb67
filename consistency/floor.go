package consistency

import "time"

// A Floor records what one session has been shown, or has written, of one
// resource. The zero value has seen nothing, and makes every read a first read.
//
// Times must come from one monotonic clock. Equal times count as "not after".
type Floor struct {
	revision Revision
	blurred  time.Time // the latest change whose revision is unknown
	settled  time.Time // when the latest completed quorum list or proof began
}

// Raise records that the session is about to be shown revision r.
func (f *Floor) Raise(r Revision) {
	f.revision = max(f.revision, r)
}

// Blur records that at time now the session learned of a change without its
// revision, such as a delete. The floor is unknown until it is settled.
func (f *Floor) Blur(now time.Time) {
	if now.After(f.blurred) {
		f.blurred = now
	}
}

// Settle records a completed quorum list or proof at revision r. It covers what
// was committed before it began, and nothing that happened while it ran.
func (f *Floor) Settle(r Revision, begun time.Time) {
	f.Raise(r)
	if begun.After(f.settled) {
		f.settled = begun
	}
}

// Seen describes the floor to a read on a connection where the session's
// earliest read of the resource arrived at the given time.
func (f *Floor) Seen(earliest time.Time) Seen {
	return Seen{
		Floor:   f.revision,
		Unknown: !f.blurred.IsZero() && !f.settled.After(f.blurred),
		First:   !f.settled.After(earliest),
	}
}
