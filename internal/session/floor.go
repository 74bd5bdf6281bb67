package session

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// maxMarks bounds the pairs of session and resource that one connection remembers.
const maxMarks = 4096

// A Conn remembers when each session first read each resource on one client
// connection. A restarted process must open a new one, which is how pawl tells
// a first read. The zero value is ready to use.
type Conn struct {
	mu       sync.Mutex
	earliest map[*entry]time.Time
}

// mark returns when the earliest read of f arrived, counting one that arrives now.
func (c *Conn) mark(f *entry, now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earliest, ok := c.earliest[f]; ok {
		return earliest
	}
	if c.earliest == nil || len(c.earliest) >= maxMarks {
		c.earliest = map[*entry]time.Time{}
	}
	c.earliest[f] = now
	return now
}

// A Floor is one request's hold on its session's floor for one resource. The
// zero value belongs to no session: it records nothing, and sees a first read.
type Floor struct {
	session  *Session
	resource schema.GroupResource
	entry    *entry
}

// Floor returns the session's floor for a resource.
func (s *Session) Floor(resource schema.GroupResource) Floor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Floor{session: s, resource: resource, entry: s.entry(resource)}
}

// Read returns what the session has seen, for a read that arrived on conn.
func (f Floor) Read(conn *Conn, arrived time.Time) consistency.Seen {
	if f.session == nil {
		return consistency.Seen{First: true}
	}
	earliest := conn.mark(f.entry, arrived)
	f.session.mu.Lock()
	defer f.session.mu.Unlock()
	seen := f.entry.Seen(earliest)
	seen.First = seen.First || f.entry.forgotten
	return seen
}

// Raise records a revision. Call it before the client can have the bytes.
func (f Floor) Raise(r consistency.Revision) {
	f.update(func(e *consistency.Floor) { e.Raise(r) })
}

// Blur records a change whose revision is unknown.
func (f Floor) Blur() {
	f.update(func(e *consistency.Floor) { e.Blur(time.Now()) })
}

// BlurIfBelow records a revision that the client chose. That cannot be a floor, but the state at it has been seen.
func (f Floor) BlurIfBelow(r consistency.Revision) {
	f.update(func(e *consistency.Floor) {
		if e.Seen(time.Time{}).Floor < r {
			e.Blur(time.Now())
		}
	})
}

// Settle records a completed quorum list or cache proof.
func (f Floor) Settle(r consistency.Revision, begun time.Time) {
	f.update(func(e *consistency.Floor) { e.Settle(r, begun) })
}

func (f Floor) update(change func(*consistency.Floor)) {
	if f.session == nil {
		return
	}
	f.session.mu.Lock()
	defer f.session.mu.Unlock()
	if f.entry.forgotten {
		// The revision may be of an earlier epoch, but the client still learns something.
		f.session.entry(f.resource).Blur(time.Now())
		return
	}
	change(&f.entry.Floor)
}
