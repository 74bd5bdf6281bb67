package rules

import (
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A request waits for a check, which always begins after the request asked for it:
//
//   - before it is sent, if its domain is Suspect: after a start of pawl, a check that got no answer, an idle minute
//     outside the core, or a create at a revision that was already given out; or Contradicted (Hold);
//   - before it is sent, if its own session has just met a 410 or a storage timeout (Hold);
//   - before it is answered, if it is a first read, of its connection or of a collection (Hold);
//   - before it uses a link that is newer than the last check of that apiserver (WaitsForLink);
//   - before it is answered, if its answer contradicts the records (Sight, WaitsForSuspect).
//
// Leases and Events wait only as the last two say, and requests in observe mode never. An object that is gone is no
// contradiction: anybody may have deleted it. If the check gets no answer, a narrower one may do (partly.go).

// A Verb is what a request does.
type Verb int

// The verbs. Whatever is not a read is a Write.
const (
	Write Verb = iota
	Get
	List
	Watch
)

func (v Verb) String() string { return [...]string{"write", "get", "list", "watch"}[v] }

// A Request is what the rules must know of a request.
type Request struct {
	Verb     Verb
	Resource ledger.Resource
	Session  string
	// Observe means that the request is recorded, and never delayed or refused.
	Observe bool
}

// Exempt reports whether a resource is served behind a fence, so that operators keep their leadership and can say why
// they are stuck.
func Exempt(r ledger.Resource) bool { return r == Leases || IsEvents(r) }

// Waits reports whether the request stops at a fence and waits for checks.
func (r Request) Waits() bool { return !Exempt(r.Resource) && !r.Observe }

// A Hold says when a request waits for a check of a domain.
type Hold int

// The holds.
const (
	NotHeld Hold = iota
	// BeforeAnswer lets the check run beside the request.
	BeforeAnswer
	BeforeSending
)

// Hold returns when the request waits, and for which check.
func (r Request) Hold(gate *Gate, firstRead bool) (Hold, Task) {
	switch {
	case !r.Waits():
		return NotHeld, Task{}
	case gate.State == Suspect, gate.State == Contradicted:
		return BeforeSending, Task{Kind: Awaited, Domain: gate.Name}
	case gate.State == Healthy && gate.troubled[r.Session] != 0:
		return BeforeSending, Task{Kind: AfterTrouble, Domain: gate.Name}
	case firstRead && r.Verb != Write:
		return BeforeAnswer, Task{Kind: Awaited, Domain: gate.Name}
	default:
		return NotHeld, Task{}
	}
}

// ReadsCache reports whether a watch cache may answer the request. Every get that pawl forwards reaches storage.
func (r Request) ReadsCache() bool { return r.Verb >= List && !IsEvents(r.Resource) }

// WaitsForLink reports whether the request waits for what a link Needs. A new link may lead to an apiserver that was
// restarted on restored storage, and even a list of Leases must not come from a poisoned one.
func (r Request) WaitsForLink(gate *Gate) bool {
	return r.Waits() || r.ReadsCache() && !r.Observe && gate.HasLost()
}

// WaitsForSuspect reports whether the request waits for the check that its own answer has called for.
func (r Request) WaitsForSuspect() bool { return r.Resource != Leases && !r.Observe }

// A Source says what an observation is worth. No revision that a client chose, or that a dry run echoes, may be observed.
type Source int

const (
	// Committed state was in storage at some time: an event, a write's result, or a cache's answer.
	Committed Source = iota
	// Current state was in storage after the request arrived: the answer to a quorum read.
	Current
	// Created is the result of a create.
	Created
)

// A Sight is a revision that an answer shows.
type Sight struct {
	Revision consistency.Revision
	Source   Source
	// Arrived is when the request did, and HighWater its resource's at that time. Only what was on record then can be
	// contradicted.
	Arrived   time.Time
	HighWater consistency.Revision
}

// ContradictsHighWater reports whether a quorum list, or a create, shows a revision that storage had left behind.
// Traffic is never evidence, since a client can make an answer say almost anything: it only calls for a check.
func (s Sight) ContradictsHighWater() bool {
	return s.Source == Current && s.Revision < s.HighWater || s.Source == Created && s.Revision <= s.HighWater
}

// Contradicts reports whether a quorum read shows an object as older than its record.
func (s Sight) Contradicts(known inventory.Record) bool {
	return s.overtakes(known) && s.Revision < known.Revision
}

// Replaces reports whether the sight of an object is news. A delete that was accepted may not have happened.
func (s Sight) Replaces(known inventory.Record) bool {
	return s.Revision > known.Revision || s.Revision == known.Revision && known.State != ledger.Live && s.overtakes(known)
}

func (s Sight) overtakes(known inventory.Record) bool {
	return s.Source == Current && known.Seen.Before(s.Arrived)
}
