package process

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// An Effect is what a write does.
type Effect int

// The effects.
const (
	Changes    Effect = iota
	Deletes           // or evicts
	DeletesAll        // deletecollection
	// Renews keeps or takes a leader-election Lease.
	Renews
	// Releases leaves such a Lease without a holder.
	Releases
	// RequestsToken is a TokenRequest for the service account.
	RequestsToken
)

// A Write is what a decision needs to know of one.
type Write struct {
	Effect Effect
	Object ledger.Key
	// Holder is the identity that a renewal names. It is empty if the renewal keeps the one that the Lease has.
	Holder string
}

// A Reason is why a write is refused. It is a metric's label.
type Reason string

// The reasons.
const (
	// Stale processes have not yet listed again and settled.
	Stale Reason = "stale"
	// Restored objects are those that the restore brought back, or may have.
	Restored Reason = "restored"
	// Restart is for a renewal after "pawl incidents ack --restart".
	Restart Reason = "restart"
)

// A Refusal is the answer to a write that may rest on the lost history.
type Refusal struct {
	Reason   Reason
	Incident uint64
	// Process names the old process, and Pod is its pod, if pawl knows one.
	Process string
	Pod     ledger.Pod
	// Message says why, and what to do.
	Message string

	old   *old
	lease ledger.HeldLease
}

// bookkeeping reports whether a process needs to write a resource before it can list. Reading one makes no process old.
func bookkeeping(r schema.GroupResource) bool {
	switch r.Group {
	case "":
		return r.Resource == "events"
	case "events.k8s.io", "coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io":
		return true
	}
	return false
}

// judge decides on a write by a user of a process. It changes nothing.
func (r *recovery) judge(p *process, user string, w Write, now time.Time) *Refusal {
	olds := r.binding(p, user)
	// An address may be anybody's, so limits that last bind only those who were there.
	there := p.exact || slices.ContainsFunc(olds, func(o *old) bool { return o.knows(user) })
	for _, o := range olds {
		refusal := &Refusal{Incident: r.ID, Process: o.Name, Pod: o.Pod, old: o}
		switch {
		case w.Effect == Renews:
			refusal.lease, refusal.Message = r.againstRenewal(o, w, now)
			refusal.Reason = Restart
		case w.Effect == RequestsToken, bookkeeping(groupResource(w.Object.Resource)):
		default:
			if refusal.Reason, refusal.Message = Stale, r.againstWrite(o, w, now); refusal.Message == "" && there {
				refusal.Reason, refusal.Message = Restored, r.againstDelete(w)
			}
		}
		if refusal.Message != "" {
			return refusal
		}
	}
	return nil
}

func (r *recovery) againstWrite(o *old, w Write, now time.Time) string {
	stale, left := r.stale(o, now)
	if !stale || r.Resync && !r.Covers(groupResource(w.Object.Resource)) {
		return ""
	}
	until := fmt.Sprintf("for another %s, while its work settles", left.Truncate(time.Second)+time.Second)
	if r.fenced() {
		until = "until the incident is acknowledged and it has listed again"
	} else if left == 0 {
		until = "until it has listed again: " + some(describeAll(o.awaited(now)))
	}
	return fmt.Sprintf("this process was shown a history that storage has lost (incident %d), and may not write %s; "+
		"see \"pawl incidents show %[1]d\"", r.ID, until)
}

func (r *recovery) againstDelete(w Write) string {
	var what string
	switch {
	case w.Effect == Changes, !r.limitsDeletes(), !r.Covers(groupResource(w.Object.Resource)):
		return ""
	case w.Effect == DeletesAll:
		what = "a whole collection, in which the restore may have brought objects back"
	case r.broughtBack[w.Object]:
		what = "this object, which the restore brought back or reverted"
	case r.incomplete(w.Object.Resource):
		what = "this object, since pawl cannot tell whether the restore brought it back"
	default:
		return ""
	}
	return fmt.Sprintf("this process ran through a rollback (incident %d), and may not delete %s; "+
		"restart the process, or run \"pawl incidents release %[1]d\"", r.ID, what)
}

func (r *recovery) againstRenewal(o *old, w Write, now time.Time) (ledger.HeldLease, string) {
	held, ok := o.lease(w.Object.Namespace, w.Object.Name)
	if !ok || !r.Ack.Restart || r.released() || !deposes(held, w.Holder, now) {
		return held, ""
	}
	return held, fmt.Sprintf("this process ran through a rollback (incident %d), which was acknowledged with --restart; "+
		"it may not renew its Lease, so that it exits and starts afresh", r.ID)
}

// describeAll names the collections of some watches, each once.
func describeAll(watches []ledger.OldWatch) (names []string) {
	for _, w := range watches {
		name := w.Resource.String()
		if w.Namespace != "" {
			name += " in " + w.Namespace
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
