// Package session keeps what each authenticated user has seen.
//
// Nothing here is stored or shared between replicas. Forgetting is always safe:
// a forgotten floor makes the next read a first read.
package session

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// floorsPerSession is how many floors the idle sessions of a full table may have on average.
const floorsPerSession = 25

// A Table holds the sessions, and forgets the longest idle beyond its size.
type Table struct {
	size int

	mu       sync.Mutex
	sessions map[string]*Session
	idle     list.List // of *Session without an open request, oldest first
	floors   int       // of the idle sessions
}

// NewTable returns a table that keeps at most size idle sessions.
func NewTable(size int) *Table {
	return &Table{size: size, sessions: map[string]*Session{}}
}

// Acquire returns the user's session for one request. It stays in the table
// until Release, or an open write could raise a floor that nobody reads.
func (t *Table) Acquire(user string) *Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sessions[user]
	if s == nil {
		s = &Session{user: user, floors: map[schema.GroupResource]*entry{}}
		t.sessions[user] = s
	}
	if s.idle != nil {
		t.unlist(s)
	}
	s.requests++
	return s
}

// Release ends the request for which s was acquired.
func (t *Table) Release(s *Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.requests--; s.requests > 0 {
		return
	}
	s.idle, s.weight = t.idle.PushBack(s), s.floorCount()
	t.floors += s.weight
	for t.idle.Len() > t.size || t.floors > t.size*floorsPerSession {
		oldest, _ := t.idle.Front().Value.(*Session)
		t.unlist(oldest)
		delete(t.sessions, oldest.user)
	}
}

// unlist takes a session off the idle list. The caller holds t.mu.
func (t *Table) unlist(s *Session) {
	t.idle.Remove(s.idle)
	s.idle, t.floors = nil, t.floors-s.weight
}

// Blur makes a user's floor unknown, if the user has a session.
func (t *Table) Blur(user string, resource schema.GroupResource) {
	t.mu.Lock()
	s := t.sessions[user]
	t.mu.Unlock()
	if s != nil {
		s.Floor(resource).Blur()
	}
}

// Reset forgets every session's floors and first-read marks for the matching resources.
func (t *Table) Reset(match func(schema.GroupResource) bool) {
	for _, s := range t.all() {
		s.forget(match)
	}
}

// Len returns the number of sessions.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.sessions)
}

// List describes the sessions, ordered by user, without their modes and processes.
func (t *Table) List() (sessions []*pawlv1.Session) {
	for _, s := range t.all() {
		sessions = append(sessions, s.describe())
	}
	slices.SortFunc(sessions, func(a, b *pawlv1.Session) int { return cmp.Compare(a.GetUser(), b.GetUser()) })
	return sessions
}

// TakeReads returns, for each user that has any, the reads since the last call. Calls must not overlap.
func (t *Table) TakeReads() map[string]uint64 {
	reads := map[string]uint64{}
	for _, s := range t.all() {
		total := s.Counts.Reads.Load()
		if fresh := total - s.taken.Swap(total); fresh > 0 {
			reads[s.user] = fresh
		}
	}
	return reads
}

// Users names the sessions that have seen any of the matching resources.
func (t *Table) Users(match func(schema.GroupResource) bool) (users []string) {
	matches := func(f *pawlv1.Floor) bool { return match(schema.ParseGroupResource(f.GetResource())) }
	for _, s := range t.List() {
		if slices.ContainsFunc(s.GetFloors(), matches) {
			users = append(users, s.GetUser())
		}
	}
	return users
}

func (t *Table) all() []*Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.sessions))
}
