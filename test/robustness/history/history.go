// Package history is the record of one robustness run: what clients saw, what storage held, and which faults were injected.
package history

import (
	"fmt"
	"time"
)

// Time is counted from the start of the run, on one monotonic clock.
type Time = time.Duration

// Direct is the Replica of a client that goes straight to an apiserver, whether or not the run has pawl.
const Direct = -1

// A History is all that the validators need.
type History struct {
	Seed uint64
	// Replicas is the number of pawls. With none, a client's Replica is only a balancer.
	Replicas int
	// Cache describes the cache's flags, for the reader.
	Cache string
	// Linearizable is set if pawl ran with --reads=linearizable.
	Linearizable bool

	Eras       []Era
	Operations []Operation
	Watches    []Watch
	Informers  []Informer
	Faults     []Fault
	Outages    []Outage
	Incidents  []Incident

	Twins    Twins
	Failures []Failure
	Cuts     []Cut
	Late     []Lateness

	// LeaseDuration is that of the Lease which --leader-lease names, and EventsFirst has the users that --events-first does.
	LeaseDuration time.Duration
	EventsFirst   []string
	LeaseWrites   []LeaseWrite
	Freezes       []Freeze
	Misses        []Misses
}

// An Object is one version of an object.
type Object struct {
	Name     string
	Revision int64
	// Write identifies the request that made this version. No two requests share it.
	Write int64
	// Side is the label that selectors match.
	Side string
}

func (o Object) String() string { return fmt.Sprintf("%s@%d", o.Name, o.Revision) }

// An Era is what etcd itself held between two restores.
type Era struct {
	// Began is when an apiserver first answered from this storage, and Ended when the next restore or the run's end began.
	Began, Ended Time
	// Base and Last are the first and last revisions that are known.
	Base, Last int64
	// LostAfter is a revision that the snapshot, if one ended the era, does not go beyond.
	LostAfter int64 `json:",omitempty"`
	// Changes are in revision order. Those up to Base are the objects that existed then.
	Changes []Change
	// Leases are the versions of the candidates' Lease, likewise.
	Leases []LeaseChange
}

// A Change is one commit.
type Change struct {
	Resource string
	// Object, for a deletion, is the last version at the deletion's revision.
	Object
	UID     string
	Deleted bool
	// Seen is a time by which it had been committed.
	Seen Time
}

// A Client is who makes a request, and where.
type Client struct {
	// Process changes when the client restarts.
	Process int64
	User    string
	Replica int
	// NoRights is set for a user who may read nothing.
	NoRights bool `json:",omitempty"`
}

// A Scope is the objects that a request names: all, one by name, or those on one side.
type Scope struct {
	Resource string
	Name     string `json:",omitempty"`
	Side     string `json:",omitempty"`
}

// Holds reports whether an object of the scope's resource is in it.
func (s Scope) Holds(o Object) bool {
	return (s.Name == "" || s.Name == o.Name) && (s.Side == "" || s.Side == o.Side)
}

// A Verb is what an operation does.
type Verb string

// The verbs. Open is the opening state of a watch.
const (
	Get    Verb = "get"
	List   Verb = "list"
	Open   Verb = "open"
	Create Verb = "create"
	Patch  Verb = "patch"
	Delete Verb = "delete"
)

// A Form is how fresh a read asks to be.
type Form string

// The forms. NotOlderThan and Exact go with Operation.Asked.
const (
	Quorum       Form = "quorum"
	Any          Form = "any"
	NotOlderThan Form = "not-older-than"
	Exact        Form = "exact"
)

// An Operation is one read or write. The pages of a list are one operation.
type Operation struct {
	Client
	Scope
	Verb  Verb
	Form  Form  `json:",omitempty"`
	Asked int64 `json:",omitempty"`
	// Write is what a create or a patch puts in its object.
	Write int64 `json:",omitempty"`

	Call, Return Time
	// Code is the HTTP status, or 0 if there was no whole answer.
	Code  int
	Error string `json:",omitempty"`
	// Abandoned is set for a watch that ended, with no error, before the end of its opening state was known.
	Abandoned bool `json:",omitempty"`
	// Served is the Pawl-Read header.
	Served string `json:",omitempty"`
	// Revision is that of a list or an opening state.
	Revision int64    `json:",omitempty"`
	Objects  []Object `json:",omitempty"`
	// UID is that of the object which a delete removed.
	UID string `json:",omitempty"`
}

// IsRead reports whether the operation changes nothing.
func (o *Operation) IsRead() bool { return o.Verb == Get || o.Verb == List || o.Verb == Open }

// Succeeded reports whether a write was acknowledged, or a read showed some state, which may be an object's absence.
func (o *Operation) Succeeded() bool { return o.Code/100 == 2 || o.Verb == Get && o.Code == 404 }

func (o *Operation) String() string {
	return fmt.Sprintf("%s %s %v by %s at replica %d, from %s to %s, answered %d %s%s at revision %d with %v",
		o.Form, o.Verb, o.Scope, o.User, o.Replica, o.Call, o.Return, o.Code, o.Served, o.Error, o.Revision, o.Objects)
}

// A Watch is all the requests with which a client followed a scope from one revision, resuming where the last one ended.
type Watch struct {
	Client
	Scope
	// Informer tells apart the watches that a process holds side by side. Each replaces the last of its number.
	Informer int `json:",omitempty"`
	From     int64
	// Asked is when the read that gave From was called.
	Asked        Time
	Began, Ended Time
	Events       []Event
	Streams      []Stream
}

func (w *Watch) String() string {
	return fmt.Sprintf("the watch of %v from revision %d by %s at replica %d, open from %s to %s", w.Scope, w.From, w.User, w.Replica, w.Began, w.Ended)
}

// An Event is one watch event. A bookmark has only a revision.
type Event struct {
	Type string
	Object
	At Time
}

// The types of events.
const (
	Added    = "ADDED"
	Modified = "MODIFIED"
	Deleted  = "DELETED"
	Bookmark = "BOOKMARK"
)

// An Informer is what one client-go informer told its handler, and what it held once the run was quiet.
type Informer struct {
	Client
	Resource string
	Events   []Event
	Final    []Object
	// Until is storage's revision when the informer was stopped.
	Until int64
}

// A Fault is one injected fault.
type Fault struct {
	Kind         string
	Target       int
	Began, Ended Time
}

// The kinds of fault in which the apiservers reject, and queue, pawl's own requests.
const (
	ThrottlePawl = "throttle-pawl"
	QueuePawl    = "queue-pawl"
)

// An Outage is a time in which the clients of some replicas can expect no answer.
type Outage struct {
	Replicas     []int
	Began, Ended Time
	// Restart is set if pawl was killed, and so forgot who was watching.
	Restart bool `json:",omitempty"`
}

// An Incident is one that a replica reported.
type Incident struct {
	Replica int
	ID      string
	// Found is when it was first listed. Incidents are listed just before each restore, after it, and at the end.
	Found Time
	// Acknowledging and Acknowledged are the start and the end of the command that lifted the fence, if any.
	Acknowledging, Acknowledged Time
}
