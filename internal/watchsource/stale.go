package watchsource

import (
	"context"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// staleAfter is how long a watch cache may lack a change that its reader has not seen, without that being a fault.
const staleAfter = time.Second

// A Read is a get or a list that a watch cache may have answered.
type Read struct {
	Link *upstream.Link
	// Served has the answer's revision and its number of objects.
	Served    delivery.Listing
	OneObject bool
	// Floor is what its user had seen before.
	Floor consistency.Revision
	// MayList is asked before a whole collection is listed again.
	MayList func() bool
}

// A Change is what a stale read lacked. Without a name it is some deletion up to the revision.
type Change struct {
	Revision consistency.Revision
	Object   delivery.Part
}

// Lacked returns a change that a read lacked though its user had seen it, or that its apiserver still lacks a second later.
// Revisions alone show neither: a quiet watch cache is far below storage, and lacks nothing. It also says, if it has
// learned that, how long a quorum read takes on that apiserver.
func (s Source) Lacked(ctx context.Context, read Read) (_ Change, quorumTook time.Duration) {
	ctx, done := s.whileOpen(ctx)
	defer done()
	served, cache := read.Served, feed.WatchCacheOf(ctx, read.Link, s.Scope, s.Client.Credential)
	scope, query := s.narrow(delivery.Part{})
	if !read.OneObject {
		began := time.Now()
		mayLag := cache.MayLag()
		if quorumTook = time.Since(began); served.Revision < read.Floor {
			there := s
			there.Client.Link = read.Link
			if first, object, _ := there.firstEvent(ctx, scope, query, served.Revision); first > 0 && first <= read.Floor {
				return Change{first, object}, quorumTook
			}
		}
		if !mayLag || !read.MayList() {
			return Change{}, quorumTook
		}
	}
	stored, err := s.List(ctx, delivery.Part{}, 0, nil)
	lacked, needed := Change{stored.Newest, stored.Latest}, stored.Newest
	switch {
	case err != nil, stored.Newest <= served.Revision && stored.Objects == served.Objects:
		return Change{}, quorumTook
	case stored.Newest <= served.Revision:
		lacked, needed = Change{Revision: stored.Revision}, served.Revision+1
	case stored.Newest <= read.Floor:
		return lacked, quorumTook
	}
	select {
	case <-time.After(staleAfter):
	case <-ctx.Done():
	}
	if have, err := cache.Revision(); err != nil || have >= needed {
		return Change{}, quorumTook
	}
	return lacked, quorumTook
}
