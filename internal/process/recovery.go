package process

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Match selects resources.
type Match = func(schema.GroupResource) bool

// An Account is an incident as the guard knows it.
type Account struct {
	ledger.Incident
	// Covers selects the resources of its domain.
	Covers Match
	// Resync is set if it needs no person.
	Resync bool
	// Past is set if this pawl had left the incident's epoch before it first told of it, so its callers saw nothing of it.
	Past bool
}

// A recovery is one incident's hold on its old processes.
type recovery struct {
	Account
	// lifted is when this pawl learnt of the acknowledgement, and epoch is that of the watches let in from then on.
	lifted time.Time
	epoch  uint64

	olds        map[string]*old
	pods        map[string][]*old // by address
	broughtBack map[ledger.Key]bool
	innocent    map[string]bool // the processes of Incident.New
	unsavedNew  []string
}

func newRecovery() *recovery {
	return &recovery{olds: map[string]*old{}, pods: map[string][]*old{}, broughtBack: map[ledger.Key]bool{}, innocent: map[string]bool{}}
}

func (r *recovery) fenced() bool { return r.lifted.IsZero() }

func (r *recovery) released() bool { return !r.Released.Time.IsZero() }

// follow takes in a later account.
func (r *recovery) follow(account Account, now time.Time) {
	if r.Lacks(account.Incident) {
		for _, loss := range account.Lost {
			// A vanished object's name may now be that of an earlier one.
			if loss.Fate != ledger.Vanished || loss.Found.Exists() {
				r.broughtBack[loss.Object.Key] = true
			}
		}
		for _, record := range account.Old {
			if o := r.old(record, now); o != nil {
				o.OldProcess = o.Merged(record)
			}
		}
		for _, name := range account.New {
			r.innocent[name] = true
		}
	}
	r.Account = account
}

// old finds a record's process, or adds it without its growing parts. It returns nil if there is no room.
func (r *recovery) old(record ledger.OldProcess, now time.Time) *old {
	o := r.olds[record.Name]
	if o != nil || len(r.olds) >= maxProcesses {
		return o
	}
	o = &old{known: now, asks: map[ledger.Collection]ask{}}
	o.Name, o.Exact, o.Parent, o.Address = record.Name, record.Exact, record.Parent, record.Address
	if r.olds[o.Name] = o; o.Exact {
		r.pods[o.Address] = append(r.pods[o.Address], o)
	}
	return o
}

func (r *recovery) add(record ledger.OldProcess, now time.Time) *old {
	o := r.old(record, now)
	if o != nil {
		o.learn(record)
	}
	return o
}

// binding returns the old processes whose limits a process is under: itself, and for an address the pods seen there.
func (r *recovery) binding(p *process, user string) (olds []*old) {
	own := r.olds[p.name]
	if own != nil && own.restartedAs(user) {
		return nil
	}
	if own != nil {
		olds = append(olds, own)
	}
	if !p.exact {
		olds = append(olds, r.pods[p.address]...)
	}
	return slices.DeleteFunc(olds, func(o *old) bool { return o.Restarted })
}

// wouldLearn reports whether it matters that a process asks to resume the lost history of a collection.
func (r *recovery) wouldLearn(p *process, key ledger.Collection) bool {
	o := r.olds[p.name]
	if o == nil {
		return !r.innocent[p.name]
	}
	_, known := o.watch(key)
	return !o.restartedAs(key.User) && (!known || !r.fenced())
}

// opened notes that a process has a watch from a revision of the new epoch. If the lost history had that revision too,
// a later pawl must not take the process for an old one when it resumes.
func (r *recovery) opened(p *process, key ledger.Collection, revision consistency.Revision, now time.Time) {
	if o := r.olds[p.name]; o != nil {
		current, _ := p.view.count(key, r.epoch)
		o.replaced(key, current, now)
	} else if revision != 0 && revision <= r.HighWater && !r.innocent[p.name] && len(r.innocent) < maxProcesses {
		r.innocent[p.name], r.unsavedNew = true, append(r.unsavedNew, p.name)
	}
}

// amendment returns what the incident does not have yet.
func (r *recovery) amendment() (amendment ledger.Incident, ok bool) {
	amendment = ledger.Incident{ID: r.ID, Domain: r.Domain, Epoch: r.Epoch, New: r.unsavedNew}
	r.unsavedNew = nil
	for _, o := range r.olds {
		if o.unsaved {
			amendment.Old, o.unsaved = append(amendment.Old, o.OldProcess), false
		}
	}
	return amendment, len(amendment.Old)+len(amendment.New) > 0
}

// stale reports whether a process may still hold the lost history or act on it, and if only time is left, how much.
// Behind the fence that takes informers, since nothing new can be read.
func (r *recovery) stale(o *old, now time.Time) (stale bool, left time.Duration) {
	if slices.ContainsFunc(o.Watches, func(w ledger.OldWatch) bool { return o.awaits(w, now) }) {
		return true, 0
	}
	if r.fenced() {
		return o.ViewUnknown, 0
	}
	acknowledged := r.Ack.Time
	if acknowledged.After(r.lifted) {
		acknowledged = r.lifted // Another replica's clock is ahead.
	}
	left = max(o.unknownFor(r.lifted, now), later(acknowledged, o.Relisted).Add(settle).Sub(now))
	return left > 0, left
}

// limitsDeletes reports whether old processes are kept from deleting.
func (r *recovery) limitsDeletes() bool { return !r.Resync && !r.released() }

// incomplete reports whether the restore may have brought back objects of a resource that the incident does not list.
func (r *recovery) incomplete(resource ledger.Resource) bool {
	return !r.Surveyed || len(r.Lost) >= ledger.MaxLosses ||
		slices.Contains(r.Incomplete, resource) || slices.Contains(r.Incomplete, ledger.AnyResource)
}
