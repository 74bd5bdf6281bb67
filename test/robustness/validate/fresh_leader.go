package validate

import (
	"slices"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// An acquisition is a write that changed the Lease's holder, with what its process's informers held as it began to lead.
type acquisition struct {
	*history.LeaseWrite
	committed history.Time
	// from is the holder before it, or 0.
	from int64
	// checked counts the informers that pawl had to wait for. One of them, behind, lacked a change.
	checked int
	behind  *history.Watch
	lacked  *change
}

// freshLeader checks that a new leader's watches had been sent what was committed before it asked for the Lease.
func (c *checker) freshLeader() {
	letThrough := map[int]int{}
	for _, a := range c.acquisitions() {
		switch {
		case a.lacked == nil:
		case !c.turnedAwayLongEnough(a):
			c.violate(ErrFreshLeader, "%s; %s then lacked %s", a, a.behind, a.lacked)
		case !c.inOutage(a.Replica, a.Call, a.Return):
			letThrough[a.Replica]++
		}
	}
	c.missesAreCounted(ErrFreshLeader, letThrough, func(m history.Misses) int { return m.Acquisitions })
}

// acquisitions checks no informer for one that met a rollback. In a fence, every write of a Lease is a renewal.
func (c *checker) acquisitions() (all []acquisition) {
	for _, t := range c.timelines {
		var holder int64
		for _, version := range t.Leases {
			from, writes := holder, c.leaseWrites[version.Holder]
			if holder = version.Holder; holder == from || version.Revision <= t.Base {
				continue
			}
			if i := slices.IndexFunc(writes, func(w *history.LeaseWrite) bool { return w.Write == version.Write }); i >= 0 {
				a := acquisition{LeaseWrite: writes[i], committed: version.Seen, from: from}
				if c.timelineAt(a.Replica, a.Call) == t && a.committed < t.Ended {
					c.compareInformers(&a, t)
				}
				all = append(all, a)
			}
		}
	}
	return all
}

func (c *checker) compareInformers(a *acquisition, in *timeline) {
	// The answer takes the same way as the events. Without one, the commit must do.
	read := a.committed + clientMargin
	if holds(a.LeaseWrite) {
		read = a.Return + clientMargin
	}
	for _, i := range c.informers(a.Process) {
		stream := i.streamAt(a.Call)
		if stream == nil || c.timelineAt(a.Replica, i.watchAt(a.Call).Asked) != in {
			continue
		}
		// pawl waits for the successor of a watch that it has ended, but knows nothing of one that the client has lost.
		if stream.Ended <= read && (stream.Lost || c.inOutage(a.Replica, stream.Ended, read)) {
			continue
		}
		a.checked++
		if lacked := i.lacks(in, in.committedBefore(a.Call), read); lacked != nil {
			a.behind, a.lacked = i.watchAt(read), lacked
		}
	}
}

// turnedAwayLongEnough reports whether the process had been turned away for the Lease's duration, with no longer pause.
func (c *checker) turnedAwayLongEnough(a acquisition) bool {
	since := a.Call
	for _, w := range slices.Backward(c.leaseWrites[a.Process]) {
		if w.Call >= a.Call {
			continue
		}
		if holds(w) || since-w.Return > c.LeaseDuration {
			break
		}
		if turnsAway(w.Answer) {
			since = w.Call
		}
	}
	return since < a.Call && a.committed-since >= c.LeaseDuration
}

// missesAreCounted checks that each replica has counted at least the misses that its clients saw.
func (c *checker) missesAreCounted(of error, seen map[int]int, count func(history.Misses) int) {
	for replica := range c.Replicas {
		var counted int
		for _, m := range c.Misses {
			if m.Replica == replica {
				counted += count(m)
			}
		}
		if counted < seen[replica] {
			c.violate(of, "replica %d gave up waiting %d times, and counted %d misses", replica, seen[replica], counted)
		}
	}
}
