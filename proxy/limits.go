package proxy

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
)

// This file is where a request meets the limits on what may be open at once. docs/limits.md states them.

// smallAnswer is the size up to which an answer is bounded by the number of requests alone.
const smallAnswer = 16 << 10

// A budget bounds one class of open requests, and the bytes that pawl holds for them.
type budget struct {
	name        string
	open, bytes *quota
}

func newBudget(name string, open, bytes int64) *budget {
	return &budget{name: name, open: newQuota(open), bytes: newQuota(bytes)}
}

// limits keeps the classes apart, so that no overload stops Leases, and no stranger stops a known user.
type limits struct {
	requests, streams, leases *budget
	// Strangers are callers that no apiserver has named: anonymous, rejected, or under review.
	strangers, strangerLeases *budget

	log     *slog.Logger
	warning rate.Sometimes
}

func newLimits(log *slog.Logger) *limits {
	return &limits{
		requests:       newBudget("requests", 10_000, 256<<20),
		streams:        newBudget("watches and other streams", 50_000, 256<<20),
		leases:         newBudget("Lease requests", 4_000, 32<<20),
		strangers:      newBudget("unauthenticated requests", 10_000, 64<<20),
		strangerLeases: newBudget("unauthenticated Lease requests", 4_000, 16<<20),
		log:            log,
		warning:        rate.Sometimes{Interval: time.Minute},
	}
}

// A claim is what one request has taken from a budget. The zero value has nothing.
type claim struct {
	budget *budget
	holder string // a user, or a stranger's address
	bytes  int64
}

func (c *claim) release() {
	if c.budget != nil {
		c.budget.open.giveBack(c.holder, 1)
		c.budget.bytes.giveBack(c.holder, c.bytes)
	}
	*c = claim{}
}

// enter counts a request as its caller's, as far as that is known, until x.claim is released. Call it again once more is known.
func (l *limits) enter(x *exchange) error {
	if past, _ := x.r.Context().Value(surplusKey{}).(*quota); past != nil {
		x.w.Header().Set("Connection", "close")
		if !x.isLease() {
			return l.refuse(hostOf(x.r.RemoteAddr), "connections", past.share(), past.total)
		}
	}
	b, holder := l.budgetOf(x)
	if x.claim.budget == b && x.claim.holder == holder {
		return nil
	}
	x.claim.release()
	if !b.open.take(holder, 1) {
		return l.refuse(holder, "open "+b.name, b.open.share(), b.open.total)
	}
	x.claim = claim{budget: b, holder: holder}
	if b == l.streams && x.r.ContentLength != 0 {
		// An upload to a pod may take long, and pawl holds none of it.
		_ = http.NewResponseController(&x.w).SetReadDeadline(time.Time{})
	}
	return l.hold(x, headerBytes(x.r)+x.heldBodyBytes())
}

func (l *limits) budgetOf(x *exchange) (b *budget, holder string) {
	switch stranger := x.caller.User == "" || x.caller.User == user.Anonymous; {
	case stranger && x.isLease():
		return l.strangerLeases, hostOf(x.r.RemoteAddr)
	case stranger:
		return l.strangers, hostOf(x.r.RemoteAddr)
	case x.isLease():
		return l.leases, x.caller.User
	case x.isStream():
		return l.streams, x.caller.User
	default:
		return l.requests, x.caller.User
	}
}

// isLease reports whether the request may be one of a leader election.
func (x *exchange) isLease() bool {
	return x.resource == leases && (x.kind == kindGet || x.kind == kindWrite)
}

// heldBodyBytes is the most that readBody will hold.
func (x *exchange) heldBodyBytes() int64 {
	switch length := x.r.ContentLength; {
	case x.isStream():
		return 0
	case length < 0:
		return maxHeldBody
	default:
		return min(length, maxHeldBody)
	}
}

// holdAnswer counts the part of an answer that pawl has read ahead. Only a read is refused: a write has happened.
func (l *limits) holdAnswer(x *exchange, head []byte) error {
	size := int64(len(head))
	switch {
	case size <= smallAnswer:
	case x.kind == kindWrite:
		x.claim.budget.bytes.overdraw(x.claim.holder, size)
		x.claim.bytes += size
	default:
		return l.hold(x, size)
	}
	return nil
}

func (l *limits) hold(x *exchange, size int64) error {
	b := x.claim.budget
	if !b.bytes.take(x.claim.holder, size) {
		return l.refuse(x.claim.holder, "MiB held for open "+b.name, b.bytes.share()>>20, b.bytes.total>>20)
	}
	x.claim.bytes += size
	return nil
}

// refuse returns a 429, which client-go sends again after a second.
func (l *limits) refuse(holder, what string, share, total int64) error {
	limit := fmt.Sprintf("%d %s for one client, or %d for all", share, what, total)
	l.warning.Do(func() {
		l.log.Warn("refusing requests past a limit; pawl_requests_total counts them under code 429", "limit", limit, "client", holder)
	})
	return apierrors.NewTooManyRequests("pawl: past the limit of "+limit+"; try again later", 1)
}
