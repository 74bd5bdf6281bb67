package process

import (
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// settle is the time for work that began before the last relist to end.
	settle = 15 * time.Second
	// askAgain is how long a watch counts while nobody asks for it.
	askAgain = 2 * time.Minute
	// backOff outlasts a reflector's longest pause, which is a minute.
	backOff = 75 * time.Second
)

// An old is an old process of one incident: what the ledger holds of it, and what this pawl has seen of it since.
type old struct {
	ledger.OldProcess
	unsaved bool

	// known is when this pawl learnt of it, and returned is its first request after the fence lifted.
	known, returned time.Time
	asks            map[ledger.Collection]ask

	refusals    uint64
	lastRefusal string
}

// An ask is the latest sign that an informer is still trying to replace its watch.
type ask struct {
	at time.Time
	// listed is set after a list that succeeded. Further ones are no sign, or a poller would keep its process waiting.
	listed bool
}

// learn adds to the record.
func (o *old) learn(more ledger.OldProcess) {
	o.OldProcess, o.unsaved = o.Merged(more), true
}

func (o *old) watch(key ledger.Collection) (ledger.OldWatch, bool) {
	i := slices.IndexFunc(o.Watches, func(w ledger.OldWatch) bool { return w.Collection == key })
	if i < 0 {
		return ledger.OldWatch{Collection: key}, false
	}
	return o.Watches[i], true
}

// awaits reports whether a watch still has to be replaced.
func (o *old) awaits(w ledger.OldWatch, now time.Time) bool {
	switch {
	case w.Replaced >= w.Count, o.restartedAs(w.User):
		return false
	case now.Sub(o.asks[w.Collection].at) < askAgain:
		return true
	default:
		return !w.Dropped && (o.returned.IsZero() || now.Sub(o.returned) < askAgain)
	}
}

func (o *old) awaited(now time.Time) (watches []ledger.OldWatch) {
	for _, w := range o.Watches {
		if o.awaits(w, now) {
			watches = append(watches, w)
		}
	}
	return watches
}

// unknownFor returns how much longer watches that pawl does not know may take to show.
func (o *old) unknownFor(lifted, now time.Time) time.Duration {
	if !o.ViewUnknown || o.Waited {
		return 0
	}
	return max(0, later(lifted, o.known).Add(backOff).Sub(now))
}

// met notes a request by a user of the process.
func (o *old) met(p *process, user string, fenced bool) {
	switch {
	case o.Pod.UID != "" && p.pod.UID != "" && o.Pod.UID != p.pod.UID:
		o.learn(ledger.OldProcess{Restarted: true}) // A sidecar's state has outlived its pod.
	case !fenced || o.knows(user):
	case len(o.Users) < maxUsers:
		o.learn(ledger.OldProcess{Users: []string{user}})
	default:
		o.learn(ledger.OldProcess{Users: []string{ledger.AnyUser}})
	}
}

// resumed notes a read that names a revision of the lost history. Where the view is known, a list is not an informer's
// unless a watch was.
func (o *old) resumed(read Read, now time.Time) {
	w, known := o.watch(read.Collection)
	if !known && (read.Watch || o.ViewUnknown && !o.Waited) && len(o.Watches) < maxCollections {
		w.Count, known = 1, true
		o.learn(ledger.OldProcess{Watches: []ledger.OldWatch{w}})
	}
	if known && (read.Watch || !o.asks[read.Collection].listed) {
		o.asks[read.Collection] = ask{at: now}
	}
}

// asked notes a request that has not replaced its watch.
func (o *old) asked(key ledger.Collection, listed bool, now time.Time) {
	if w, _ := o.watch(key); o.awaits(w, now) && (!listed || !o.asks[key].listed) {
		o.asks[key] = ask{at: now, listed: listed}
	}
}

// replaced notes how many watches of a collection are open in the new epoch.
func (o *old) replaced(key ledger.Collection, open int, now time.Time) {
	if w, _ := o.watch(key); open > w.Replaced && o.awaits(w, now) {
		w.Replaced = min(open, w.Count)
		o.learn(ledger.OldProcess{Watches: []ledger.OldWatch{w}, Relisted: now.UTC()})
	}
}

// review follows a request after the fence has lifted. It stores what time has settled, so that no later pawl waits again.
func (o *old) review(r *recovery, v *view, now time.Time) {
	if o.returned.IsZero() {
		o.returned = now
	}
	for _, w := range o.Watches {
		if w.Replaced >= w.Count || w.Dropped {
			continue
		}
		if _, opening := v.count(w.Collection, r.epoch); opening > 0 {
			o.asks[w.Collection] = ask{at: now}
		}
		if w.Dropped = !o.awaits(w, now); w.Dropped {
			o.learn(ledger.OldProcess{Watches: []ledger.OldWatch{w}})
		}
	}
	if o.ViewUnknown && !o.Waited && o.unknownFor(r.lifted, now) == 0 {
		o.learn(ledger.OldProcess{Waited: true})
	}
}

// knows reports whether the process was seen as a user, or got a token for it.
func (o *old) knows(user string) bool {
	return slices.Contains(o.Users, user) || slices.Contains(o.Users, ledger.AnyUser) ||
		slices.ContainsFunc(o.Tokens, func(t ledger.Token) bool { return t.For == user })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
