package process

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// minTermEnd is the least time for which a holder's renewals are refused.
const minTermEnd = 30 * time.Second

func compareLeases(a, b ledger.HeldLease) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func (p *process) holds(lease ledger.HeldLease) {
	name := types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
	if _, held := p.leases[name]; held || len(p.leases) < maxLeases {
		p.leases[name] = lease
	}
}

func (o *old) lease(namespace, name string) (ledger.HeldLease, bool) {
	i := slices.IndexFunc(o.Leases, func(l ledger.HeldLease) bool { return l.Namespace == namespace && l.Name == name })
	if i < 0 {
		return ledger.HeldLease{}, false
	}
	return o.Leases[i], true
}

// wrote follows a write that made the process a Lease's holder. After the fence, one that is new at an address may be
// a new process's.
func (o *old) wrote(lease ledger.HeldLease, fenced bool) {
	held, known := o.lease(lease.Namespace, lease.Name)
	switch {
	case !known && (fenced || o.Exact) && len(o.Leases) < maxLeases && !o.restartedAs(lease.User):
		o.learn(ledger.OldProcess{Leases: []ledger.HeldLease{lease}})
	case known && held.Holder != lease.Holder && !held.Succeeded && (o.Exact || held.User == lease.User):
		held.Succeeded = true
		o.learn(ledger.OldProcess{Leases: []ledger.HeldLease{held}})
		// An address is old for as long as any user that watched or led there is.
		o.learn(ledger.OldProcess{Restarted: o.Exact ||
			!slices.ContainsFunc(o.Watches, func(w ledger.OldWatch) bool { return !o.restartedAs(w.User) }) &&
				!slices.ContainsFunc(o.Leases, func(l ledger.HeldLease) bool { return !l.Succeeded })})
	}
}

// restartedAs reports whether whatever calls as a user has restarted: by its own Leases, or by those of the user that
// got its token.
func (o *old) restartedAs(user string) bool {
	if o.Restarted {
		return true
	}
	if leads, restarted := o.leadership(user); leads {
		return restarted
	}
	return slices.ContainsFunc(o.Tokens, func(t ledger.Token) bool {
		if t.For != user {
			return false
		}
		_, restarted := o.leadership(t.By)
		return restarted
	})
}

func (o *old) leadership(user string) (leads, restarted bool) {
	for _, l := range o.Leases {
		if l.User == user && !l.Succeeded {
			return true, false
		}
		leads = leads || l.User == user
	}
	return leads, leads
}

// deposes reports whether to refuse a renewal. It stops once the term has surely ended, because a process may take the
// same identity again after its restart.
func deposes(held ledger.HeldLease, holder string, now time.Time) bool {
	termEnd := max(minTermEnd, 2*time.Duration(held.Seconds)*time.Second)
	return (holder == held.Holder || holder == "" && !held.Succeeded) && (held.Refused.IsZero() || now.Sub(held.Refused) < termEnd)
}
