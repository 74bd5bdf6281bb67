package consistency

// A Read is a get, a list, or a watch that opens with the current state,
// reduced to the options that decide how fresh its answer may be.
type Read struct {
	// ResourceVersion is as the client sent it: empty, "0", a revision, or opaque.
	ResourceVersion string
	// Match is the resourceVersionMatch option: empty, "Exact" or "NotOlderThan".
	Match string
	// Limited is set for a list with a limit above 0.
	Limited bool
	// Continued is set for a list with a continue token.
	Continued bool
}

// Pinned reports whether the read names an exact past revision. The revision
// in its answer is the client's own choice, and proves nothing about storage.
func (r Read) Pinned() bool {
	if r.Continued || r.Match == "Exact" {
		return true
	}
	// From before resourceVersionMatch: a limit turns "not older than" into "exactly".
	asked, _ := ParseRevision(r.ResourceVersion)
	return r.Limited && r.Match == "" && asked > 0
}

// Seen is what a session knew of a resource when a read arrived.
type Seen struct {
	// Floor is the highest revision that the session has been shown or has written.
	Floor Revision
	// Unknown is set when the session may know of a change above Floor.
	Unknown bool
	// First is set for a first read, which may come from a process that has just started.
	First bool
}

// A Source is where the answer to a read may come from.
type Source int

const (
	// AsAsked sends the read to an apiserver unchanged.
	AsAsked Source = iota
	// Quorum requires every write that was committed before the read arrived.
	Quorum
	// Recent allows a cache that was lately proved fresh. Quorum serves it too.
	Recent
)

// A Requirement is what the answer to a read must satisfy.
type Requirement struct {
	Source Source
	// AtLeast is the lowest revision that the collection may be at. An object's
	// own revision may be far older, and is never compared with it.
	AtLeast Revision
}

// Plan says how a read must be served to keep the guarantees.
func Plan(read Read, seen Seen) Requirement {
	asked, ordered := ParseRevision(read.ResourceVersion)
	latest := read.ResourceVersion == ""
	switch {
	case read.Pinned(), !latest && !ordered:
		return Requirement{Source: AsAsked}
	case latest, seen.Unknown, seen.First:
		return Requirement{Source: Quorum, AtLeast: max(asked, seen.Floor)}
	default:
		return Requirement{Source: Recent, AtLeast: max(asked, seen.Floor)}
	}
}
