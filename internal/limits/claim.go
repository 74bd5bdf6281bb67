package limits

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
)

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
	// overdrawn is set if the answer was counted although there was no room. Only the request's own goroutine uses it.
	overdrawn bool
	// sends counts a stream's writes, and linked is set once an upstream connection is counted as the request's.
	sends  atomic.Uint32
	linked atomic.Bool

	mu     sync.Mutex
	budget *budget
	holder string // a user, or a stranger's address
	bytes  int64
	// The parts of bytes that are the answer's, and a blocked write's.
	answer, blocked int64
	end             func() // set while a stream writes
	timer           *time.Timer
}

// Claim returns a request's claim, which has taken nothing yet. It must be released.
func (l *Limits) Claim(w http.ResponseWriter, r *http.Request, conn *Conn, class Class) Claim {
	return Claim{limits: l, w: w, r: r, conn: conn, class: class}
}

// Enter counts the request as a user's or, without a name, as its address's. Call it again once more is known.
func (c *Claim) Enter(name string) error {
	if c.conn.past != "" {
		c.w.Header().Set("Connection", "close")
		if c.class != Lease {
			return c.limits.refuse(c.conn.Address, c.conn.past)
		}
	}
	b, holder := c.budgetOf(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release()
	if !b.open.take(holder, 1) {
		return c.limits.refuse(holder, countLimit("open "+b.name, b.open))
	}
	c.budget, c.holder = b, holder
	if b == c.limits.streams && c.r.ContentLength != 0 {
		// An upload to a pod may take long, and pawl holds none of it.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	}
	return c.hold(c.entryBytes(), toEnter)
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

// Release gives back what the request has taken.
func (c *Claim) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release()
}

// The methods below need c.mu.

func (c *Claim) release() {
	if c.stopSending(); c.budget != nil {
		c.budget.open.add(c.holder, -1)
		c.add(-c.bytes)
	}
	c.budget, c.answer, c.blocked = nil, 0, 0
}

func (c *Claim) hold(size int64, leaving fraction) error {
	if c.budget != nil && !c.take(size, leaving) {
		return c.refuseMemory()
	}
	return nil
}

func (c *Claim) take(size int64, leaving fraction) bool {
	b := c.budget
	if !b.memory.takeLeaving(c.holder, size, leaving) {
		return false
	}
	if b.within != nil && !b.within.takeLeaving("", size, leaving) {
		b.memory.add(c.holder, -size)
		return false
	}
	c.bytes += size
	return true
}

func (c *Claim) add(size int64) {
	if c.budget.memory.add(c.holder, size); c.budget.within != nil {
		c.budget.within.add("", size)
	}
	c.bytes += size
}

func (c *Claim) refuseMemory() error {
	return c.limits.refuse(c.holder, memoryLimit(c.budget.name, c.budget.memory))
}
