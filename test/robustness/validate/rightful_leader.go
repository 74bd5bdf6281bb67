package validate

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// termMargin is what pawl takes off a Lease's duration.
const termMargin = time.Second

// deposes reports whether an answer is pawl's refusal of a write, or its cancellation, because a term has ended.
func deposes(a history.Answer) bool {
	return a.Code == http.StatusLocked && strings.Contains(a.Error, "no longer holds the Lease") ||
		a.Code == http.StatusBadGateway && strings.Contains(a.Error, "term as a leader ended")
}

// turnsAway reports whether an answer is pawl's refusal of an acquisition, and not an apiserver's conflict.
func turnsAway(a history.Answer) bool { return a.Code == http.StatusConflict && a.ByPawl() }

func (op operation) answer() history.Answer {
	return history.Answer{Code: op.Code, Error: op.Error, Return: op.Return}
}

// rightfulLeader checks that pawl does not keep to one fresh leader by stopping those who may lead.
func (c *checker) rightfulLeader() {
	for _, op := range c.judged {
		if deposes(op.answer()) && (op.IsRead() || !c.mayBeDeposed(op.Client, op.Call, op.Return)) {
			c.violate(ErrRightfulLeader, "%s; its term ran throughout, or it had never led", op)
		}
	}
	for i := range c.LeaseWrites {
		if w := &c.LeaseWrites[i]; deposes(w.Answer) || turnsAway(w.Answer) && !c.mayBeTurnedAway(w) {
			c.violate(ErrRightfulLeader, "%s; it was no acquisition by a process whose watches stayed behind", w)
		}
	}
}

// mayBeDeposed reports whether a process may have led, and had no term at some moment of a request. A term is counted from
// when a renewal left the client, which is before it arrived, and is relied on only once the client had the answer.
func (c *checker) mayBeDeposed(who history.Client, call, returned history.Time) bool {
	var led bool
	var termEnds history.Time
	firstOfSecond := map[int64]history.Time{}
	for _, w := range c.leaseWrites[who.Process] {
		if w.Call > returned {
			break
		}
		if _, ok := firstOfSecond[w.Second]; !ok {
			firstOfSecond[w.Second] = w.Call
		}
		led = led || w.Holder != 0 && w.Code/100 != 4
		// A restore may take the Lease from under a term.
		in := c.timelineAt(who.Replica, w.Call)
		switch {
		case w.Holder == 0:
			termEnds = min(termEnds, w.Call)
		case holds(w) && w.Return <= max(call, termEnds) && in != nil && returned < in.Ended:
			termEnds = firstOfSecond[w.Second] + c.LeaseDuration - termMargin
		}
	}
	return led && termEnds <= returned
}

// mayBeTurnedAway reports whether a write would have changed the holder, and waited in vain for one of its process's informers.
func (c *checker) mayBeTurnedAway(w *history.LeaseWrite) bool {
	if w.Holder == 0 || w.Holder == w.Over || w.Return-w.Call < guardWait {
		return false
	}
	// pawl compares a watch with a list, which it can make only once the acquisition has arrived.
	in, listed := c.timelineAt(w.Replica, w.Call), w.Call+clientMargin
	return in == nil || w.Return >= in.Ended || c.tooSlowToList(w) || slices.ContainsFunc(c.informers(w.Process), func(i informer) bool {
		stream := i.streamAt(w.Call)
		return stream == nil || stream.Ended <= w.Return || i.lacks(in, in.committedBefore(listed), w.Call+guardWait-clientMargin) != nil
	})
}

// tooSlowToList reports whether, while an acquisition waited, another request took half of that wait: one that came to an
// apiserver directly, or one that the same pawl held while its own checks were throttled. pawl needs two lists, one after
// the other, to know that a watch is current.
func (c *checker) tooSlowToList(w *history.LeaseWrite) bool {
	lasts := func(from, to history.Time) bool { return min(to, w.Return)-max(from, w.Call) >= guardWait/2 }
	throttled := slices.ContainsFunc(c.Faults, func(f history.Fault) bool {
		return (f.Kind == history.ThrottlePawl || f.Kind == history.QueuePawl) && lasts(f.Began, f.Ended)
	})
	return slices.ContainsFunc(c.Operations, func(op history.Operation) bool {
		return (op.Replica == history.Direct || op.Replica == w.Replica && throttled) && lasts(op.Call, op.Return)
	})
}
