package guard

import (
	"iter"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// denialMemory is how long a credential is not tried again where it was refused.
	denialMemory = 30 * time.Second
	// maxLenders is how many callers' credentials one read tries.
	maxLenders = 3
	// rolesUnread is how long after a dial an apiserver may be starting, and refuse everyone until it has read the roles.
	rolesUnread = 5 * time.Second
)

// A right is what pawl's own credential may lack. It has a name only where a role is likely to name one object.
type right struct {
	verb rules.Verb
	key  ledger.Key
}

// A loan is a credential to try: a lender's, or else pawl's own.
type loan struct {
	credential identity.Credential
	lender     *Admission
	deny       func(until time.Time)
}

// refused keeps the credential from being tried again for a while.
func (l loan) refused(over rules.Link) {
	// The younger the link, the likelier that its apiserver is only starting.
	l.deny(time.Now().Add(min(denialMemory, max(time.Since(over.Dialed()), 100*time.Millisecond))))
}

func rightFor(read rules.Read, byName bool) right {
	if byName {
		return right{read.Verb, read.Ref.Key}
	}
	return right{read.Verb, ledger.Key{Resource: read.Ref.Resource}}
}

// ownOutcome returns what an answer to pawl's own credential counts as. Apiservers are restarted after a restore, so a
// check must not pass, nor a group leave the core, because one that is starting refuses it a right that it had.
func (w *world) ownOutcome(read rules.Read, needed right, got rules.Answer) rules.Outcome {
	_, had := w.had.Load(needed)
	switch forCheck := read.Screen != "" || read.Own || read.Ref.Resource == rules.APIServices; {
	case got.Outcome == rules.Answered && !had:
		w.had.Store(needed, nil)
	case got.Outcome != rules.Refused || !had:
	case apiclient.CodeOf(got.Err) != http.StatusForbidden || time.Since(got.Link.Dialed()) > rolesUnread:
		w.had.Delete(needed)
	case forCheck:
		return rules.Throttled
	}
	return got.Outcome
}

// loans yields pawl's own credential, and then those of open requests for the same resource and namespace. Beyond those,
// a caller's name in the audit log would stand for reads that it never had in mind.
func (w *world) loans(read rules.Read, needed right) iter.Seq[loan] {
	ref := read.Ref
	return func(yield func(loan) bool) {
		own := loan{identity.Own(), nil, func(until time.Time) { w.denied.Store(needed, until) }}
		if (read.Own || !read.As.Callers && w.mayUseOwn(read.At, needed)) && !yield(own) || read.Own {
			return
		}
		left := maxLenders
		for a := range w.open.all() {
			within := ref.Name == "" && !read.Whole || a.ref.Namespace == "" || a.ref.Namespace == ref.Namespace
			if a.ref.Resource != ref.Resource || !within || !a.lends(read.At, read.Verb, read.As) {
				continue
			}
			deny := func(until time.Time) { a.denied[read.Verb].Store(until.UnixMilli()) }
			if left--; !yield(loan{a.credential, a, deny}) || left == 0 {
				return
			}
		}
	}
}

func (a *Admission) lends(at rules.Target, verb rules.Verb, as rules.As) bool {
	named := as.Resource.Name == "" || as.Resource == a.ref.Resource && as.Credential == a.credential.Key()
	if as.Callers && as.Resource.Name == "" && a.conn == nil {
		return false // It is a request of the cache's, with the very credential that is to be left out.
	}
	return named && a.credential.Proven() && time.Now().UnixMilli() > a.denied[verb].Load() && carries(at, a.credential)
}

func (w *world) mayUseOwn(at rules.Target, needed right) bool {
	until, denied := w.denied.Load(needed)
	return carries(at, identity.Own()) && !w.rejectsOwn(at) && (!denied || time.Now().After(until.(time.Time)))
}

// rejectsOwn reports whether pawl's credential is known to get a 401 at a target. Health checks find when that ends.
func (w *world) rejectsOwn(at rules.Target) bool {
	return !slices.ContainsFunc(w.pool.All(), func(u *upstream.Upstream) bool {
		return (at.Upstream == "" || at.Upstream == u.URL()) && !u.RejectsOwn()
	})
}

func (w *world) forgetDenials() {
	for needed, until := range w.denied.Range {
		if time.Since(until.(time.Time)) > denialMemory {
			w.denied.Delete(needed)
		}
	}
}

var everywhere = map[string]bool{"": true}

func (w *world) Rights(at rules.Target, verb rules.Verb, as rules.As) func(ledger.Resource) map[string]bool {
	lent := sync.OnceValue(func() map[ledger.Resource]map[string]bool {
		lent := map[ledger.Resource]map[string]bool{}
		for a := range w.open.all() {
			if resource := a.ref.Resource; a.lends(at, verb, as) {
				if lent[resource] == nil {
					lent[resource] = map[string]bool{}
				}
				lent[resource][a.ref.Namespace] = true
			}
		}
		return lent
	})
	return func(resource ledger.Resource) map[string]bool {
		if !as.Callers && w.mayUseOwn(at, right{verb, ledger.Key{Resource: resource}}) {
			return everywhere
		}
		return lent()[resource]
	}
}
