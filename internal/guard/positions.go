package guard

import (
	"slices"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A position is a revision from which a session may ask to watch.
type position struct {
	session  string
	resource ledger.Resource
	revision consistency.Revision
	// conn is set only for a revision that both histories have given out.
	conn uint64
}

// positions tells the revisions of this epoch from those of a lost history, which a plain restore hands out again.
type positions struct {
	// given are this epoch's that are not above the boundary.
	given positionSet
	// held are where this epoch's lists and watches left their clients, and void the same for earlier epochs.
	held, void positionSet
	// conns numbers connections. An address could be that of a later one.
	conns uint64
}

func (s *positions) expire(match Match) {
	s.given.remove(match, func(ledger.Resource, uint64) {})
	s.held.remove(match, s.void.addHash)
}

func (s *positions) numberOf(conn *Conn) uint64 {
	if conn == nil {
		return 0
	}
	if conn.number == 0 {
		s.conns++
		conn.number = s.conns
	}
	return conn.number
}

// position names a revision for the request's session. If another process of that session may hold the same number
// from a lost history, only the connection tells them apart. The caller holds the guard's lock.
func (p *Pass) position(s scope, revision consistency.Revision) position {
	at := position{resource: p.resource(), revision: revision}
	lost := slices.ContainsFunc(s.all(), func(d *domain) bool {
		return slices.ContainsFunc(d.history, func(h lostHistory) bool { return h.revisions[at] })
	})
	if at.session = p.request.Session; lost || p.g.positions.void.has(at) {
		at.conn = p.g.positions.numberOf(p.request.Conn)
	}
	return at
}

// give records that the client has a revision of this epoch. The caller holds the guard's lock.
func (p *Pass) give(s scope, revision consistency.Revision) {
	if revision == 0 {
		return
	}
	if p.last = revision; revision <= s.boundary() {
		p.g.positions.given.add(p.position(s, revision))
	}
}

// leave records where a list or a watch has left its client. The caller holds the guard's lock.
func (p *Pass) leave() {
	if p.last != 0 && (p.request.Verb == List || p.request.Verb == Watch) && p.request.Conn != nil {
		p.g.positions.held.add(position{session: p.request.Session, resource: p.resource(), revision: p.last})
	}
	p.last = 0
}
