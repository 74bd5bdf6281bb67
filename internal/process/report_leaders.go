package process

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// describeTerms lists the Leases that a process holds or has lost, by name.
func (p *process) describeTerms(now time.Time) (terms []*pawlv1.Term) {
	for _, t := range p.leadership.terms {
		if t.outlived(now) || !t.runs(now) && !p.exact {
			continue
		}
		described := &pawlv1.Term{Lease: t.lease.Name.String(), Holder: t.lease.Holder, Named: t.lease.Named, Leading: t.runs(now)}
		if described.Unprotected, _ = p.unprotected(t); described.Leading && t.state == renewed && t.lease.Timed() {
			described.Remaining = durationpb.New(t.ends.Sub(now))
		}
		terms = append(terms, described)
	}
	slices.SortFunc(terms, func(a, b *pawlv1.Term) int { return cmp.Compare(a.GetLease(), b.GetLease()) })
	return terms
}

// unprotected says why pawl cannot stop a holder when its term ends, and what would change that.
func (p *process) unprotected(t *term) (reason, remedy string) {
	switch {
	case t.state >= lapsed:
		return "", ""
	case t.lease.Duration == 0:
		return "the Lease has no duration", "Have the elector set leaseDurationSeconds."
	case !t.lease.Timed():
		return fmt.Sprintf("the Lease's duration is %s", t.lease.Duration), "Give it a duration from 3 s to 24 h."
	case !p.exact:
		return "pawl knows its holder only by an address, which others may share", "Give the holder a pod's token, or a pawl of its own."
	case t.state == elsewhere:
		return "its holder renews it by another way", "Send all of the holder's requests through one replica of pawl."
	case t.state == unreadable:
		return "its term has run out, and neither the writer nor pawl may get the Lease", "Give either that right."
	}
	return "", ""
}

// Caveats describes the named Leases for which One leader does not hold.
func (t *Table) Caveats() (caveats []*pawlv1.Caveat) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, p := range t.processes {
		for name, term := range p.leadership.terms {
			if reason, remedy := p.unprotected(term); reason != "" && term.lease.Named && term.runs(now) && t.holders[name] == term {
				caveats = append(caveats, &pawlv1.Caveat{
					Kind: "UnprotectedLease", Remedy: remedy, Message: fmt.Sprintf("pawl cannot keep the Lease %s to one leader: %s.", name, reason),
				})
			}
		}
	}
	slices.SortFunc(caveats, func(a, b *pawlv1.Caveat) int { return cmp.Compare(a.GetMessage(), b.GetMessage()) })
	return caveats
}
