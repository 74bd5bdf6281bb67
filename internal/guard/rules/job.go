package rules

import (
	"cmp"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// concurrentReads is how many reads one job has under way.
const concurrentReads = 8

// A Link is one connection to an upstream. It must be comparable, and answer from memory.
type Link interface {
	URL() string
	Dialed() time.Time
	Closed() bool
	Usable() bool
}

// A Target is where reads go: over one link, to one upstream or, if it is zero, wherever there is an answer.
type Target struct {
	Upstream string
	Link     Link
}

// A Read is a request that the rules want made.
type Read struct {
	Verb Verb
	Ref  ledger.Ref
	// Cached asks the watch cache, and Backend asks what serves Ref's group. Any other read is a quorum read.
	Cached, Backend bool
	// Bulk is one of thousands, which must not share a connection with checks.
	Bulk bool
	At   Target
	// Whole lists a collection's names. Exact, if set, is the revision at which a list is made.
	Whole bool
	Exact consistency.Revision
	// As is its job's, unless it is Own: with pawl's credential and no other.
	As  As
	Own bool
	// Like, if set, is an earlier answer whose link and credential the read must use.
	Like *Answer
	// Screen, if set, names a domain: the read must not use an apiserver whose Condition in its Screens does not serve it.
	Screen string
	// After is a pause before it is sent. Timeout and Deadline, if set, end it sooner than usual.
	After, Timeout time.Duration
	Deadline       time.Time

	job  *Job
	then func(Answer)
}

// An Outcome is how a read ended.
type Outcome int

// The outcomes. From Failed on, storage has given no answer.
const (
	Answered Outcome = iota
	// Refused means that no credential at hand may make the read.
	Refused
	// Unserved means that the resource is not there, which says less than an object that is not there.
	Unserved
	// Broken means that the resource alone gives no proper answer, or that the revision asked for is gone.
	Broken
	Failed
	// Errored means that the apiserver gave a 500.
	Errored
	// Throttled means that the apiserver had no room for the read, or may not yet know pawl's rights.
	Throttled
	// Screened means that no apiserver was fit for it.
	Screened
)

// An Answer is what a read showed.
type Answer struct {
	Outcome Outcome
	// Err says more about any outcome but Answered.
	Err error
	// Sighting is zero if there is no such object.
	consistency.Sighting
	// Listed is a list's revision.
	Listed consistency.Revision
	// Names are those of a Whole list. They are nil if there are too many.
	Names map[ledger.Key]bool
	// Backend is empty if the group has no APIService.
	Backend    string
	Link       Link
	Credential identity.Credential
	Took       time.Duration
}

// noAnswerError is the error of a job that ends for want of an answer.
type noAnswerError struct{ Answer }

func (n noAnswerError) Error() string { return n.Err.Error() }
func (n noAnswerError) Unwrap() error { return n.Err }

// A Job is a task under way: steps that each wait for reads. It is over when nothing is left to wait for.
type Job struct {
	root     *Job
	deadline time.Time
	done     func(error)

	waiting  []*Read // for their turn
	reading  int
	children int
	next     func()
	over     bool

	// Of the root.
	ready []*Read
	err   error
	as    As
	// patience, if set, is the Timeout of the reads that have none.
	patience time.Duration
	// answered is set once storage has answered a read, and latency is how long the latest such read took.
	answered bool
	latency  time.Duration
	run      *run // of a background task
}

// Reads returns the reads to make that it has not yet returned. Each must get an Answer unless the job is over first.
func (j *Job) Reads() (reads []*Read) {
	reads, j.ready = j.ready, nil
	return reads
}

// Result reports whether the job is over. An error means that storage gave no answer.
func (j *Job) Result() (over bool, err error) { return j.over, j.err }

// Answer is the input that ends a read.
func (m *Machine) Answer(read *Read, answer Answer) {
	if run := read.job.root.run; run != nil && (answer.Link != nil || answer.Outcome >= Failed) {
		run.cost, m.credit = run.cost+1, m.credit-1
	}
	if j := read.job; !j.over {
		if answer.Outcome == Answered {
			j.root.answered, j.root.latency = true, answer.Took
		}
		j.reading--
		read.then(answer)
		j.advance()
	}
}

func (j *Job) read(read Read, then func(Answer)) {
	read.Deadline, read.job, read.then = j.deadline, j, then
	read.As, read.Timeout = j.root.as, cmp.Or(read.Timeout, j.root.patience)
	j.waiting = append(j.waiting, &read)
}

// then sets the step that follows when every read and child so far has ended.
func (j *Job) then(step func()) { j.next = step }

// child runs steps that have an end of their own, of which done is told. The deadline may be zero.
func (j *Job) child(deadline time.Time, steps func(*Job), done func(error)) {
	j.children++
	child := &Job{root: j.root, deadline: deadline, done: func(err error) {
		if !j.over {
			done(err)
			j.children--
			j.advance()
		}
	}}
	// The caller may yet add to its own job, which a child that ends at once must not advance.
	j.children++
	steps(child)
	child.advance()
	j.children--
}

// fail ends the job if there is an error. Whatever it still waits for is ignored.
func (j *Job) fail(err error) {
	if err != nil {
		j.end(err)
	}
}

// got reports whether an answer says something of an object. If storage gave none, that ends the job.
func (j *Job) got(answer Answer) bool {
	if answer.Outcome >= Failed {
		j.end(noAnswerError{answer})
	}
	return answer.Outcome == Answered
}

func (j *Job) end(err error) {
	if !j.over {
		j.over, j.err = true, err
		j.done(err)
	}
}

func (j *Job) advance() {
	for !j.over {
		n := min(len(j.waiting), concurrentReads-j.reading)
		j.root.ready, j.waiting, j.reading = append(j.root.ready, j.waiting[:n]...), j.waiting[n:], j.reading+n
		step := j.next
		switch {
		case j.reading+j.children > 0:
			return
		case step == nil:
			j.end(nil)
		default:
			j.next = nil
			step()
		}
	}
}
