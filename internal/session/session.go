package session

import (
	"container/list"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/consistency"
)

const (
	maxFloors    = 4096 // resources in one session; a client can name any number that do not exist
	maxUserAgent = 256  // bytes kept
)

// Counts are totals of reads: all of them, and those made quorum reads. In observe mode WouldUpgrade counts those left
// alone, and Stale the lists that were below the floor.
type Counts struct {
	Reads, Upgraded, WouldUpgrade, Stale atomic.Uint64
}

// Describe returns the totals so far.
func (c *Counts) Describe() *pawlv1.ReadCounts {
	return &pawlv1.ReadCounts{Total: c.Reads.Load(), Upgraded: c.Upgraded.Load(), WouldUpgrade: c.WouldUpgrade.Load(), Stale: c.Stale.Load()}
}

// A Session is one authenticated user, over all its connections and credentials.
type Session struct {
	Counts Counts
	Writes WriteCounts

	user string
	// taken is how many of its reads TakeReads has returned.
	taken atomic.Uint64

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

func (s *Session) describe() *pawlv1.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	var floors []*pawlv1.Floor
	for resource, f := range s.floors {
		if seen := f.Seen(time.Time{}); seen.Floor > 0 {
			floors = append(floors, &pawlv1.Floor{Resource: resource.String(), Revision: uint64(seen.Floor), Unknown: seen.Unknown})
		}
	}
	slices.SortFunc(floors, func(a, b *pawlv1.Floor) int { return strings.Compare(a.GetResource(), b.GetResource()) })
	return &pawlv1.Session{
		User: s.user, UserAgent: s.userAgent, LastSeen: timestamppb.New(s.lastSeen), Reads: s.Counts.Describe(), Writes: s.Writes.Describe(), Floors: floors,
	}
}
