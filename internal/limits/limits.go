// Package limits bounds what a client can make pawl hold: connections, open requests, their bytes, and the time for
// which a slow client may keep them. docs/limits.md states the figures.
//
// Past a limit a request gets a Status at once, and nothing queues. No client gets more than half of any limit.
package limits

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
)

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

// Limits keeps the classes apart, so that no overload stops Leases, and no stranger stops a known user.
type Limits struct {
	requests, streams, leases *budget
	// Strangers are callers that no apiserver has named: anonymous, rejected, or under review.
	strangers, strangerLeases *budget

	log     *slog.Logger
	warning rate.Sometimes
}

// New returns Limits under which nothing is open.
func New(log *slog.Logger) *Limits {
	return &Limits{
		requests:       newBudget("requests", 10_000, 256<<20),
		streams:        newBudget("watches and other streams", 50_000, 256<<20),
		leases:         newBudget("Lease requests", 4_000, 32<<20),
		strangers:      newBudget("unauthenticated requests", 10_000, 64<<20),
		strangerLeases: newBudget("unauthenticated Lease requests", 4_000, 16<<20),
		log:            log,
		warning:        rate.Sometimes{Interval: time.Minute},
	}
}

// A Class says which budget a request belongs to.
type Class int

// The classes.
const (
	Ordinary Class = iota
	Lease          // It may be part of a leader election.
	Stream         // It may stay open for long: a watch, a log, a tunnel, or a pod's or service's proxy.
)

// A Claim is what one request has taken from a budget.
type Claim struct {
	limits *Limits
	w      http.ResponseWriter
	r      *http.Request
	conn   *Conn
	class  Class

	budget *budget
	holder string // a user, or a stranger's address
	bytes  int64
	answer int64 // the part of bytes that is the answer's
}

// Claim returns a request's claim, which has taken nothing yet. It must be released.
func (l *Limits) Claim(w http.ResponseWriter, r *http.Request, conn *Conn, class Class) Claim {
	return Claim{limits: l, w: w, r: r, conn: conn, class: class}
}

// Enter counts the request as a user's or, without a name, as its address's. Call it again once more is known.
func (c *Claim) Enter(name string) error {
	if past := c.conn.past; past != nil {
		c.w.Header().Set("Connection", "close")
		if c.class != Lease {
			return c.limits.refuse(c.conn.Address, "connections", past.total)
		}
	}
	b, holder := c.budgetOf(name)
	c.Release()
	if !b.open.take(holder, 1) {
		return c.limits.refuse(holder, "open "+b.name, b.open.total)
	}
	c.budget, c.holder = b, holder
	if b == c.limits.streams && c.r.ContentLength != 0 {
		// An upload to a pod may take long, and pawl holds none of it.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	}
	return c.hold(headerBytes(c.r) + c.heldBodyBytes())
}

func (c *Claim) budgetOf(name string) (b *budget, holder string) {
	switch stranger := name == "" || name == user.Anonymous; {
	case stranger && c.class == Lease:
		return c.limits.strangerLeases, c.conn.Address
	case stranger:
		return c.limits.strangers, c.conn.Address
	case c.class == Lease:
		return c.limits.leases, name
	case c.class == Stream:
		return c.limits.streams, name
	default:
		return c.limits.requests, name
	}
}

// HoldAnswer counts the most that pawl has held of an answer at once. It is not refusable once a write has happened,
// or the answer has begun.
func (c *Claim) HoldAnswer(size int, refusable bool) error {
	more := int64(size) - c.answer
	if size <= smallAnswer || more <= 0 {
		return nil
	}
	if c.answer += more; refusable {
		return c.hold(more)
	}
	c.budget.bytes.add(c.holder, more)
	c.bytes += more
	return nil
}

func (c *Claim) hold(size int64) error {
	if !c.budget.bytes.take(c.holder, size) {
		return c.limits.refuse(c.holder, "MiB held for open "+c.budget.name, c.budget.bytes.total>>20)
	}
	c.bytes += size
	return nil
}

// Release gives back what the request has taken.
func (c *Claim) Release() {
	if c.budget != nil {
		c.budget.open.add(c.holder, -1)
		c.budget.bytes.add(c.holder, -c.bytes)
	}
	c.budget, c.bytes = nil, 0
}

// refuse returns a 429, which client-go sends again after a second.
func (l *Limits) refuse(holder, what string, total int64) error {
	limit := fmt.Sprintf("%d %s for one client, or %d for all", shareOf(total), what, total)
	l.warning.Do(func() {
		l.log.Warn("refusing requests past a limit; pawl_requests_total counts them under code 429", "limit", limit, "client", holder)
	})
	return apierrors.NewTooManyRequests("pawl: past the limit of "+limit+"; try again later", 1)
}
