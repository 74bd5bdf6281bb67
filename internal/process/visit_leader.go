package process

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// An openWrite is one that an apiserver has not answered yet.
type openWrite struct {
	renews bool
	done   chan struct{}
}

// Process names the request's process, for a person.
func (v *Visit) Process() string { return v.p.name }

// Leads judges a write by its process's terms. One that a term may hold back must then be Answered.
func (v *Visit) Leads(w Write) Verdict {
	if !v.p.exact || w.Effect == RequestsToken || bookkeeping(groupResource(w.Object.Resource)) {
		return Verdict{}
	}
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	verdict := v.p.leadership.judge(time.Now())
	// Under the same lock, so that a release either stops this write or waits for it.
	if verdict.Named && !v.answered {
		v.open(false)
	}
	return verdict
}

func (v *Visit) open(renews bool) {
	if v.write == nil {
		v.write = &openWrite{renews: renews, done: make(chan struct{})}
		v.p.writes[v.write] = struct{}{}
	}
}

// Answered says that the write is no longer on its way to storage. It may be called again.
func (v *Visit) Answered() {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	if v.answered = true; v.write != nil {
		delete(v.p.writes, v.write)
		close(v.write.done)
		v.write = nil
	}
}

// openWrites returns the ends of the process's open renewals, or of its other writes. The caller holds the lock.
func (v *Visit) openWrites(renewals bool) (done []<-chan struct{}) {
	for w := range v.p.writes {
		if w.renews == renewals {
			done = append(done, w.done)
		}
	}
	return done
}

// Renewing returns the ends of the renewals that are on their way.
func (v *Visit) Renewing() []<-chan struct{} {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	return v.openWrites(true)
}

// Found is told what storage holds of a Lease of Verdict.Ended.
func (v *Visit) Found(stored Lease) {
	v.changeTerm(stored.Name, func(t *term) { t.found(stored, time.Now()) })
}

// Forbidden is told that no credential may read a Lease of Verdict.Ended.
func (v *Visit) Forbidden(name types.NamespacedName) {
	v.changeTerm(name, func(t *term) { t.forbidden(time.Now()) })
}

func (v *Visit) changeTerm(name types.NamespacedName, change func(*term)) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	if t := v.p.leadership.terms[name]; t != nil {
		change(t)
	}
}

// Keeps reports whether a write of a Lease is known to be a renewal.
func (v *Visit) Keeps(write Lease) bool {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	return v.p.leadership.keeps(write, time.Now())
}

// Fenced reports whether any fence is up, behind which no watch can catch up.
func (v *Visit) Fenced() bool {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	return slices.ContainsFunc(v.t.recoveries, (*recovery).fenced)
}

// TurnsAway is told that an acquisition has found the process's view behind, and reports whether to refuse it.
func (v *Visit) TurnsAway(write Lease, arrived time.Time) bool {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	return v.p.leadership.turnsAway(write.Duration, arrived, time.Now())
}

// Renews says that a write which keeps or takes a Lease is about to leave. It must then be Answered.
func (v *Visit) Renews(write Lease) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	v.renewalSent = time.Now()
	v.p.leadership.send(write, v.renewalSent)
	v.open(true)
}

// Renewed says that the write was committed. It ends the term of whoever held the Lease before.
func (v *Visit) Renewed(stored Lease) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	if v.renewalSent.IsZero() || v.t.processes[v.p.name] != v.p {
		return
	}
	t := v.p.leadership.commit(stored, v.renewalSent)
	if t == nil {
		return
	}
	t.hungUp = t.hungUp && v.p.connections == 0
	if before := v.t.holders[stored.Name]; before != nil && before != t && before.lease.Holder != stored.Holder && before.state != released {
		before.state = succeeded
	}
	if len(v.t.holders) >= maxProcesses {
		clear(v.t.holders) // Terms then only run out.
	}
	v.t.holders[stored.Name] = t
}

// Releases ends the process's term, if it has one. If that was a named Lease's, it returns the ends of its open writes.
func (v *Visit) Releases(name types.NamespacedName) []<-chan struct{} {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	if t := v.p.leadership.release(name, time.Now()); t == nil || !t.lease.Named {
		return nil
	}
	return v.openWrites(false)
}
