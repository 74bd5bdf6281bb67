package ledger

import (
	"cmp"
	"slices"
	"time"
)

// An OldProcess was shown an incident's lost history. What is known of it only grows.
type OldProcess struct {
	Name string `json:"name"`
	// Exact is false for an address, which several processes may share.
	Exact bool `json:"exact,omitempty"`
	// Parent names the pawl whose child the process is, under "pawl run".
	Parent    string `json:"parent,omitempty"`
	Pod       Pod    `json:"pod,omitzero"`
	Address   string `json:"address,omitempty"`
	UserAgent string `json:"userAgent,omitempty"`
	// Users are those that it was seen as before the acknowledgement. AnyUser stands for more than there is room for.
	Users   []string   `json:"users,omitempty"`
	Tokens  []Token    `json:"tokens,omitempty"`
	Watches []OldWatch `json:"watches,omitempty"`
	// ViewUnknown means that it may have further watches. Waited is set once they have had time to show.
	ViewUnknown bool        `json:"viewUnknown,omitempty"`
	Waited      bool        `json:"waited,omitempty"`
	Leases      []HeldLease `json:"leases,omitempty"`
	// Relisted is when one of its watches was last replaced.
	Relisted  time.Time `json:"relisted,omitzero"`
	Restarted bool      `json:"restarted,omitempty"`
}

// AnyUser stands for every user.
const AnyUser = "*"

// A Token is one that a user of the process requested for a service account.
type Token struct {
	For string `json:"for"`
	By  string `json:"by"`
}

// A Pod is one that a token is bound to.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// A Collection is what one user watches.
type Collection struct {
	User      string   `json:"user"`
	Resource  Resource `json:"resource"`
	Namespace string   `json:"namespace,omitempty"`
	// Selectors is a digest of the label and field selectors, or 0 if there are none.
	Selectors uint32 `json:"selectors,omitempty"`
}

// An OldWatch counts a process's watches of one collection in the lost history, and those that have replaced them.
type OldWatch struct {
	Collection `json:"collection"`
	Count      int `json:"count"`
	Replaced   int `json:"replaced,omitempty"`
	// Dropped is set once the process has stopped asking for the rest.
	Dropped bool `json:"dropped,omitempty"`
}

// A HeldLease is a leader-election Lease that an old process held.
type HeldLease struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	User      string `json:"user"`
	Holder    string `json:"holder"`
	// Seconds is its leaseDurationSeconds.
	Seconds int32 `json:"seconds,omitempty"`
	// Refused is when a renewal was first refused.
	Refused time.Time `json:"refused,omitzero"`
	// Succeeded is set once the process has written another holder to it.
	Succeeded bool `json:"succeeded,omitempty"`
}

// Release ends the limits on what an incident's old processes may delete.
type Release struct {
	Time time.Time `json:"time"`
	By   string    `json:"by"`
}

// Merged adds another account of the same process.
func (p OldProcess) Merged(other OldProcess) OldProcess {
	p.Pod, p.Address, p.UserAgent = cmp.Or(p.Pod, other.Pod), cmp.Or(p.Address, other.Address), cmp.Or(p.UserAgent, other.UserAgent)
	p.Users, p.Tokens = union(p.Users, other.Users, itself), union(p.Tokens, other.Tokens, itself)
	p.Watches = combine(p.Watches, other.Watches, func(w OldWatch) Collection { return w.Collection }, OldWatch.merged)
	p.Leases = combine(p.Leases, other.Leases, func(l HeldLease) [3]string { return [3]string{l.Namespace, l.Name, l.Holder} }, HeldLease.merged)
	if other.Relisted.After(p.Relisted) {
		p.Relisted = other.Relisted
	}
	p.ViewUnknown, p.Waited, p.Restarted = p.ViewUnknown || other.ViewUnknown, p.Waited || other.Waited, p.Restarted || other.Restarted
	return p
}

func (w OldWatch) merged(other OldWatch) OldWatch {
	w.Count, w.Replaced, w.Dropped = max(w.Count, other.Count), max(w.Replaced, other.Replaced), w.Dropped || other.Dropped
	return w
}

func (l HeldLease) merged(other HeldLease) HeldLease {
	if l.Refused.IsZero() {
		l.Refused = other.Refused
	}
	l.Succeeded = l.Succeeded || other.Succeeded
	return l
}

// progress is a number that rises with everything that is learnt of old processes.
func progress(old []OldProcess) (sum int) {
	for _, p := range old {
		sum += 1 + len(p.Users) + len(p.Tokens) + trues(p.ViewUnknown, p.Waited, p.Restarted)
		for _, w := range p.Watches {
			sum += w.Count + w.Replaced + trues(w.Dropped)
		}
		for _, l := range p.Leases {
			sum += 1 + trues(!l.Refused.IsZero(), l.Succeeded)
		}
	}
	return sum
}

func trues(flags ...bool) (n int) {
	for _, set := range flags {
		if set {
			n++
		}
	}
	return n
}

func itself[T any](value T) T { return value }

// combine is union for items that grow: one in both lists is merged.
func combine[T any, K comparable](old, more []T, key func(T) K, merged func(T, T) T) []T {
	if len(more) == 0 {
		return old
	}
	all := slices.Clone(old)
	at := make(map[K]int, len(all))
	for i, item := range all {
		at[key(item)] = i
	}
	for _, item := range more {
		if i, ok := at[key(item)]; ok {
			all[i] = merged(all[i], item)
		} else if len(all) < MaxLosses {
			at[key(item)] = len(all)
			all = append(all, item)
		}
	}
	return all
}
