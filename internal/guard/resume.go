package guard

import (
	"context"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
)

// ErrNewEpoch is the 410 for a watch whose revision may lie in a history that storage has lost.
var ErrNewEpoch = apierrors.NewResourceExpired("pawl: storage has rolled back since this resource version was issued; list again")

// heldRevisions tell the revisions of this epoch from those of a lost history, which a plain restore hands out again.
type heldRevisions struct {
	// given are those that were not above the boundary.
	given inventory.HeldSet
	// left are where this epoch's lists and watches left their clients, and void the same for earlier epochs.
	left, void inventory.HeldSet
	// conns numbers connections. An address could be that of a later one.
	conns atomic.Uint64
}

// A Conn is a client's connection. The zero value is ready to use.
type Conn struct {
	number atomic.Uint64 // 0 until it is needed
	read   sync.Map      // by domain, the Generation of its first read
	marks  atomic.Uint64 // bounds read
}

// hasRead is true of pawl's own requests, which have no connection.
func (c *Conn) hasRead(gate *rules.Gate) bool {
	if c == nil {
		return true
	}
	generation, ok := c.read.Load(gate.Name)
	return ok && generation.(uint64) >= gate.Since
}

func (c *Conn) markRead(domain string, generation uint64) {
	if c != nil {
		if c.marks.Add(1)%inventory.MaxResources == 0 {
			c.read.Clear()
		}
		c.read.Store(domain, generation)
	}
}

// WatchFrom is Confirm for a watch that starts after a revision, or with the current state if that is 0. It returns
// ErrNewEpoch if the client may have that revision from a history that storage has lost.
func (a *Admission) WatchFrom(ctx context.Context, from consistency.Revision) error {
	if from == 0 {
		return nil // Its opening list is confirmed.
	}
	if err := a.Confirm(ctx); err != nil {
		return err
	}
	if a.from.Store(uint64(from)); a.MayBeLost(from) {
		return ErrNewEpoch
	}
	return nil
}

// MayBeLost reports whether the client may have a revision from a history that storage has lost.
func (a *Admission) MayBeLost(revision consistency.Revision) bool {
	route := a.route()
	return revision <= route.Boundary() && !a.g.held.given.Has(a.inEpoch(route, revision))
}

// Gave records that the client is given a revision that says nothing of storage, such as that of a list at an exact revision.
func (a *Admission) Gave(revision consistency.Revision) { a.give(a.route(), revision) }

func (a *Admission) give(route rules.Route, revision consistency.Revision) {
	if revision == 0 || route.Since() > a.generation {
		return
	}
	if a.last.Store(uint64(revision)); revision <= route.Boundary() {
		a.g.held.given.Add(a.inEpoch(route, revision))
	}
}

func (a *Admission) holds(revision consistency.Revision) inventory.Held {
	return inventory.Held{Session: a.request.Session, Resource: a.ref.Resource, Revision: revision}
}

// inEpoch names a revision of this epoch for the request's session. If another process of that session may hold the same
// number from a lost history, only the connection tells them apart.
func (a *Admission) inEpoch(route rules.Route, revision consistency.Revision) inventory.Held {
	held := a.holds(revision)
	if a.conn != nil && (route.WasLost(held.Resource, revision) || a.g.held.void.Has(held)) {
		a.conn.number.CompareAndSwap(0, a.g.held.conns.Add(1))
		held.Conn = a.conn.number.Load()
	}
	held.Epoch = route.Since()
	return held
}

// leave records where a list or a watch has left its client.
func (a *Admission) leave() {
	if last := consistency.Revision(a.last.Swap(0)); last != 0 && a.request.Verb >= rules.List && a.conn != nil {
		if a.route().Since() > a.generation {
			a.g.held.void.Add(a.holds(last))
		} else {
			a.g.held.left.Add(a.holds(last))
		}
	}
}

// endIfRenewed ends a watch whose epoch has.
func (a *Admission) endIfRenewed() {
	if a.cancel != nil && !a.request.Observe && a.route().Since() > a.generation {
		a.leave() // A client that is cut off will not hear the 410.
		a.cancel(ErrNewEpoch)
	}
}
