package process

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A Visit is one request of a process.
type Visit struct {
	t        *Table
	p        *process
	user     string
	admitted bool
	epoch    uint64

	read    Read
	resumes *recovery // the one whose lost history the read names
	watch   *watch
	ended   bool

	write       *openWrite
	answered    bool
	renewalSent time.Time
}

// A Read is a list or a watch.
type Read struct {
	Collection ledger.Collection
	Watch      bool
	// From is the revision that it names, or 0. Lost means that this epoch has not given it to the caller.
	From consistency.Revision
	Lost bool
	// Continued is set for a later page of a list.
	Continued bool
}

// Arrive begins a request, after the fence has admitted or stopped it.
func (t *Table) Arrive(c Caller, resource schema.GroupResource, admitted bool) *Visit {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	p := t.find(c, now)
	if p.arrive(c, now); admitted && !bookkeeping(resource) {
		p.groups.add(resource.Group, maxGroups)
	}
	for _, r := range t.recoveries {
		if o := r.olds[p.name]; o != nil && !o.Restarted && c.User != "" {
			o.met(p, c.User, r.fenced())
		}
		for _, o := range r.binding(p, c.User) {
			if !r.fenced() && c.User != "" {
				o.review(r, &p.view, now)
			}
		}
	}
	return &Visit{t: t, p: p, user: c.User, admitted: admitted, epoch: t.epoch}
}

// Reads says that the request is a list or a watch, which must then End. It reports whether the read is a new
// request to resume a lost history, which counts only once it is Authorized.
func (v *Visit) Reads(read Read) (resumes bool) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	read.Collection.User = v.user
	v.read = read
	v.p.view.read(read.From != 0, time.Now())
	if read.From == 0 || v.user == "" {
		return false
	}
	for _, r := range slices.Backward(v.t.recoveries) {
		// Behind a fence no revision is given out.
		lost := r.fenced() && !v.admitted || !r.fenced() && read.Lost && read.From <= r.HighWater
		if lost && r.Covers(groupResource(read.Collection.Resource)) {
			if r.wouldLearn(v.p, read.Collection) {
				v.resumes = r
			}
			break
		}
	}
	return v.resumes != nil
}

// Authorized says that the caller may make its read.
func (v *Visit) Authorized() {
	if v.resumes == nil {
		return
	}
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	r, now := v.resumes, time.Now()
	v.resumes = nil
	o := r.olds[v.p.name]
	if o == nil && !bookkeeping(groupResource(v.read.Collection.Resource)) {
		record := v.p.record(v.t.one.Parent)
		record.ViewUnknown = true
		o = r.add(record, now)
	}
	if o != nil {
		o.resumed(v.read, now)
	}
}

// Begin says that a watch has been accepted.
func (v *Visit) Begin() {
	v.Authorized()
	v.changeView(func(time.Time) {
		v.watch = &watch{epoch: v.epoch}
		v.p.view.begin(v.read.Collection, v.watch, v.t.collections < maxAllCollections)
	})
}

// Opened says that the client of a watch has been sent the state at a revision, which is 0 if it is not known.
func (v *Visit) Opened(revision consistency.Revision) {
	v.changeView(func(now time.Time) {
		if v.ended {
			return
		}
		v.watch.opened = true
		v.p.view.prune(now)
		for _, r := range v.t.recoveries {
			if !r.fenced() && v.epoch >= r.epoch && v.user != "" && r.Covers(groupResource(v.read.Collection.Resource)) {
				r.opened(v.p, v.read.Collection, revision, now)
			}
		}
	})
}

// End ends a read.
func (v *Visit) End(succeeded bool) {
	if succeeded {
		v.Authorized()
	}
	key := v.read.Collection
	v.changeView(func(now time.Time) {
		if v.ended = true; v.watch != nil {
			v.p.seen = now
			v.p.view.end(key, v.watch, now)
		} else if !succeeded {
			v.p.view.failed(key, now)
		}
		if v.watch != nil && v.watch.opened {
			return
		}
		for _, r := range v.t.recoveries {
			// After a release, an informer that can never list again no longer holds its process back.
			if o := r.olds[v.p.name]; o != nil && !r.fenced() && !r.released() {
				o.asked(key, succeeded && !v.read.Watch && !v.read.Continued, now)
			}
		}
	})
}

func (v *Visit) changeView(change func(now time.Time)) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	before := len(v.p.view.collections)
	if change(time.Now()); v.t.processes[v.p.name] == v.p {
		v.t.collections += len(v.p.view.collections) - before
	}
}

// Judge returns why a write must be refused, or nil.
func (v *Visit) Judge(w Write) *Refusal {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	for _, r := range v.t.recoveries {
		if refusal := r.judge(v.p, v.user, w, time.Now()); refusal != nil {
			return refusal
		}
	}
	return nil
}

// Refused records that a refusal was given. The write is described for a person.
func (v *Visit) Refused(refusal *Refusal, write string) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	o, lease := refusal.old, refusal.lease
	o.refusals, o.lastRefusal = o.refusals+1, write
	if refusal.Reason == Restart && lease.Refused.IsZero() {
		lease.Refused = time.Now().UTC()
		o.learn(ledger.OldProcess{Leases: []ledger.HeldLease{lease}})
	}
}

// Holds says that the request has made its process the holder of a leader-election Lease.
func (v *Visit) Holds(lease ledger.HeldLease) {
	lease.User = v.user
	v.tell(func() { v.p.holds(lease) }, func(r *recovery, o *old) { o.wrote(lease, r.fenced()) })
}

// GotToken says that the request has got a token for a user, as which its process may call from now on.
func (v *Visit) GotToken(user string) {
	token := ledger.Token{For: user, By: v.user}
	isNew := func(tokens []ledger.Token) bool { return len(tokens) < maxUsers && !slices.Contains(tokens, token) }
	v.tell(func() {
		if isNew(v.p.tokens) {
			v.p.tokens = append(v.p.tokens, token)
		}
	}, func(_ *recovery, o *old) {
		if isNew(o.Tokens) && o.knows(v.user) {
			o.learn(ledger.OldProcess{Tokens: []ledger.Token{token}})
		}
	})
}

// tell changes the process, and its record in each recovery in which it is still old.
func (v *Visit) tell(live func(), recorded func(*recovery, *old)) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	live()
	for _, r := range v.t.recoveries {
		if o := r.olds[v.p.name]; o != nil && !o.Restarted && v.user != "" {
			recorded(r, o)
		}
	}
}
