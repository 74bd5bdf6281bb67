package process

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/validation"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// ByUser lists each user's processes, by name.
func (t *Table) ByUser() map[string][]*pawlv1.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	byUser, now := map[string][]*pawlv1.Process{}, time.Now()
	for _, p := range t.processes {
		for user := range p.users {
			byUser[user] = append(byUser[user], &pawlv1.Process{
				Name: p.name, Exact: p.exact, Watches: uint32(p.view.open), LastSeen: timestamppb.New(p.seen), Terms: p.describeTerms(now),
			})
		}
	}
	for _, processes := range byUser {
		slices.SortFunc(processes, func(a, b *pawlv1.Process) int { return cmp.Compare(a.GetName(), b.GetName()) })
	}
	return byUser
}

// Shared lists the processes that act under several users.
func (t *Table) Shared() (shared []*pawlv1.SharedProcess) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.processes {
		if len(p.users) > 1 {
			shared = append(shared, &pawlv1.SharedProcess{Name: p.name, Users: slices.Sorted(maps.Keys(p.users))})
		}
	}
	return shared
}

// Old describes a process that an incident still limits.
type Old struct {
	ledger.OldProcess
	Incident                      uint64
	WritesRefused, DeletesRefused bool
	// Awaited are the collections that it has yet to list again.
	Awaited     []string
	Refusals    uint64
	LastRefusal string
}

// Old lists the old processes by incident and name. It leaves out those that have been silent since long after the
// acknowledgement, which have ended or gone to another replica. Their limits stand if they return.
func (t *Table) Old() (olds []Old) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, r := range t.recoveries {
		for _, o := range r.olds {
			stale, _ := r.stale(o, now)
			if o.Restarted || !stale && !r.limitsDeletes() || t.silent(r, o, now) {
				continue
			}
			olds = append(olds, Old{
				OldProcess: o.OldProcess, Incident: r.ID, WritesRefused: stale, DeletesRefused: r.limitsDeletes(),
				Awaited: describeAll(o.awaited(now)), Refusals: o.refusals, LastRefusal: o.lastRefusal,
			})
		}
	}
	slices.SortFunc(olds, func(a, b Old) int { return cmp.Or(cmp.Compare(a.Incident, b.Incident), cmp.Compare(a.Name, b.Name)) })
	return olds
}

func (t *Table) silent(r *recovery, o *old, now time.Time) bool {
	if r.fenced() {
		return false
	}
	if p := t.processes[o.Name]; p != nil && (p.view.open > 0 || now.Sub(p.seen) < askAgain) {
		return false
	}
	return now.Sub(r.Ack.Time) > askAgain
}

// RestartCommand returns a shell command that restarts a process, or "" if there is none. An authenticator may name a
// pod as it likes, and a name that Kubernetes would not take must not reach a shell.
func RestartCommand(p ledger.OldProcess) string {
	if len(validation.IsDNS1123Label(p.Pod.Namespace))+len(validation.IsDNS1123Subdomain(p.Pod.Name)) > 0 || p.Parent != "" {
		return ""
	}
	return fmt.Sprintf("kubectl --namespace %s delete pod %s", p.Pod.Namespace, p.Pod.Name)
}
