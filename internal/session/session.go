package session

import (
	"container/list"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	maxFloors    = 4096 // resources in one session; a client can name any number that do not exist
	maxUserAgent = 256  // bytes kept
)

// Counts are totals of reads, as Info describes them.
type Counts struct {
	Reads, Upgraded, WouldUpgrade, Stale atomic.Uint64
}

// A Session is one authenticated user, over all its connections and credentials.
type Session struct {
	Counts

	user string

	// Guarded by the table's lock.
	requests int
	idle     *list.Element
	weight   int // its floors when it became idle

	mu        sync.Mutex
	floors    map[schema.GroupResource]*entry
	userAgent string
	lastSeen  time.Time
}

// An entry is one resource's floor. It is guarded by its session's lock.
type entry struct {
	consistency.Floor
	forgotten bool
}

// Info describes a session.
type Info struct {
	User, UserAgent string
	LastSeen        time.Time
	// Floors holds each resource's Floor and Unknown.
	Floors map[schema.GroupResource]consistency.Seen
	// Reads counts all reads, and Upgraded those made quorum reads. In observe
	// mode WouldUpgrade counts those left alone, and Stale the lists that were
	// below the floor.
	Reads, Upgraded, WouldUpgrade, Stale uint64
}

// Touch records the arrival of a request.
func (s *Session) Touch(userAgent string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.userAgent = userAgent
	if len(userAgent) > maxUserAgent {
		s.userAgent = strings.Clone(userAgent[:maxUserAgent]) // or the rest would stay alive
	}
	s.lastSeen = now
}

// entry returns the resource's current floor. The caller holds s.mu.
func (s *Session) entry(resource schema.GroupResource) *entry {
	f := s.floors[resource]
	if f == nil {
		if len(s.floors) >= maxFloors {
			s.forgetLocked(func(schema.GroupResource) bool { return true })
		}
		f = &entry{}
		s.floors[resource] = f
	}
	return f
}

func (s *Session) floorCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.floors)
}

func (s *Session) forget(match func(schema.GroupResource) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetLocked(match)
}

func (s *Session) forgetLocked(match func(schema.GroupResource) bool) {
	for resource, f := range s.floors {
		if match(resource) {
			f.forgotten = true
			delete(s.floors, resource)
		}
	}
}

func (s *Session) info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	info := Info{
		User: s.user, UserAgent: s.userAgent, LastSeen: s.lastSeen,
		Floors: map[schema.GroupResource]consistency.Seen{},
		Reads:  s.Reads.Load(), Upgraded: s.Upgraded.Load(),
		WouldUpgrade: s.WouldUpgrade.Load(), Stale: s.Stale.Load(),
	}
	for resource, f := range s.floors {
		if seen := f.Seen(time.Time{}); seen.Floor > 0 {
			info.Floors[resource] = consistency.Seen{Floor: seen.Floor, Unknown: seen.Unknown}
		}
	}
	return info
}
