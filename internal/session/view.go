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
	earliest map[*floor]time.Time
}

// mark returns when the earliest read of f arrived, counting one that arrives now.
func (c *Conn) mark(f *floor, now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earliest, ok := c.earliest[f]; ok {
		return earliest
	}
	if c.earliest == nil || len(c.earliest) >= maxMarks {
		c.earliest = map[*floor]time.Time{}
	}
	c.earliest[f] = now
	return now
}

// A View is one request's hold on its session's floor for one resource. The
// zero value belongs to no session: it records nothing, and sees a first read.
type View struct {
	session  *Session
	resource schema.GroupResource
	floor    *floor
}

// View returns the session's floor for a resource.
func (s *Session) View(resource schema.GroupResource) View {
	s.mu.Lock()
	defer s.mu.Unlock()
	return View{session: s, resource: resource, floor: s.floor(resource)}
}

// Read returns what the session has seen, for a read that arrived on conn.
func (v View) Read(conn *Conn, arrived time.Time) consistency.Seen {
	if v.session == nil {
		return consistency.Seen{First: true}
	}
	earliest := conn.mark(v.floor, arrived)
	v.session.mu.Lock()
	defer v.session.mu.Unlock()
	seen := v.floor.Seen(earliest)
	seen.First = seen.First || v.floor.forgotten
	return seen
}

// Raise records a revision. Call it before the client can have the bytes.
func (v View) Raise(r consistency.Revision) {
	v.update(func(f *consistency.Floor) { f.Raise(r) })
}

// Blur records a change whose revision is unknown.
func (v View) Blur() {
	v.update(func(f *consistency.Floor) { f.Blur(time.Now()) })
}

// Settle records a completed quorum list or cache proof.
func (v View) Settle(r consistency.Revision, begun time.Time) {
	v.update(func(f *consistency.Floor) { f.Settle(r, begun) })
}

func (v View) update(change func(*consistency.Floor)) {
	if v.session == nil {
		return
	}
	v.session.mu.Lock()
	defer v.session.mu.Unlock()
	if v.floor.forgotten {
		// The revision may be of an earlier epoch, but the client still learns something.
		v.session.floor(v.resource).Blur(time.Now())
		return
	}
	change(&v.floor.Floor)
}
