package cache

import (
	"context"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	// proofWait is the longest that a reader waits for a fill or a proof.
	proofWait = 5 * time.Second
	// writeWait is how long a reader waits for its own write to come through the feed.
	writeWait = 20 * time.Millisecond
	// A read is narrow if it selects less than one in narrowShare of a collection.
	narrowShare = 4
)

// A Need is what a read requires of the cache.
type Need struct {
	consistency.Requirement
	Arrived time.Time
}

// Proof returns the collection's latest proof, if it has one.
func (c *Collection) Proof() (Proof, bool) {
	if shown := c.snapshot.Load(); shown != nil {
		return shown.proof, true
	}
	return Proof{}, false
}

// Forwarding counts a read that the collection declined, until done is called. A read that comes
// meanwhile is one of a crowd, for which a proof is cheaper than forwarding.
func (c *Collection) Forwarding() (done func()) {
	c.misses.Add(1)
	c.forwarding.Add(1)
	return func() { c.forwarding.Add(-1) }
}

// Read answers a get or a list, or returns nil.
func (c *Collection) Read(ctx context.Context, req *Request, need Need) *Answer {
	shown := c.satisfy(ctx, req, need)
	if shown == nil {
		return nil
	}
	found, ok := c.find(shown, req)
	if !ok {
		return nil
	}
	c.hits.Add(1)
	answer := &Answer{Revision: shown.revision, Proof: shown.proof, collection: c, request: req, objects: found}
	if req.verb == verbGet {
		answer.Revision = found[0].revision
	}
	return answer
}

// find reports false if the answer would be an error or a page, which only an apiserver can word.
func (c *Collection) find(shown *snapshot, req *Request) ([]*object, bool) {
	if req.verb == verbGet {
		o := shown.store.get(keyOf(req.selector.namespace, req.selector.name))
		return []*object{o}, o != nil
	}
	found := shown.store.find(&req.selector)
	return found, req.verb == verbWatch || req.limit == 0 || len(found) < req.limit
}

// touch notes a read. It returns how long the collection had gone unread.
func (c *Collection) touch() time.Duration {
	now := time.Since(c.started)
	return now - time.Duration(c.lastRead.Swap(int64(now)))
}

// understands reports false if the request may name a namespace for a resource that has none.
func (c *Collection) understands(req *Request) bool {
	return !req.selector.namespaced || c.namespaced.Load()
}

// satisfy returns a snapshot that meets a need, waiting for a proof if that is worth it, or nil.
func (c *Collection) satisfy(ctx context.Context, req *Request, need Need) *snapshot {
	unread := c.touch()
	if need.Source == consistency.AsAsked {
		return nil
	}
	shown := c.snapshot.Load()
	if !c.meets(shown, need) {
		if !c.worthWaiting(shown, req, need, unread) {
			return nil
		}
		shown = c.wait(ctx, need)
	}
	if shown == nil || !c.understands(req) {
		return nil
	}
	// Renewing a proof before it runs out keeps a busy collection's readers from ever waiting.
	if half := c.cache.config.MaxStaleness / 2; need.Arrived.Sub(shown.proof.Begun) > half {
		c.renew(need.Arrived.Add(-half))
	}
	return shown
}

func (c *Collection) renew(after time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want(after, false)
}

func (c *Collection) meets(shown *snapshot, need Need) bool {
	return shown != nil && shown.revision >= need.AtLeast && shown.proof.Begun.After(c.oldestProof(need))
}

// oldestProof returns the moment after which a proof must have begun.
func (c *Collection) oldestProof(need Need) time.Time {
	if need.Source == consistency.Recent {
		return need.Arrived.Add(-c.cache.config.MaxStaleness)
	}
	return need.Arrived
}

// worthWaiting reports whether a proof is likely to cost less than forwarding the read.
func (c *Collection) worthWaiting(shown *snapshot, req *Request, need Need, unread time.Duration) bool {
	if shown == nil {
		// A broken resource must not fail twice as slowly as without the cache.
		return req.verb != verbGet && c.failures == 0
	}
	found, ok := c.find(shown, req)
	if !ok {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	frequent := unread < c.cache.config.MaxStaleness
	switch {
	case c.proving.cheap || shown.store.len() <= small:
		return true
	case req.verb == verbGet:
		// A forwarded get is quick. A proof in the background lets later ones be served from here.
		if frequent && time.Since(c.proving.begun) > c.cache.config.MaxStaleness/5 {
			c.want(need.Arrived, false)
		}
		return false
	default:
		narrow := len(found)*narrowShare < shown.store.len()
		return !narrow || c.forwarding.Load() > 0 || frequent && need.Source == consistency.Recent
	}
}

// wait returns a snapshot that meets a need as soon as there is one, or nil if none is coming.
func (c *Collection) wait(ctx context.Context, need Need) (shown *snapshot) {
	met := func() bool {
		shown = c.snapshot.Load()
		return c.meets(shown, need)
	}
	// If only the revision falls short, the reader's own write is probably on its way.
	current := c.snapshot.Load()
	if current != nil && current.store.len() > small && current.proof.Begun.After(c.oldestProof(need)) && c.await(ctx, writeWait, met) {
		return shown
	}
	c.await(ctx, proofWait, func() bool {
		if met() || c.proving.behind || c.proving.failed.After(need.Arrived) {
			return true
		}
		if shown == nil {
			return c.stalled()
		}
		c.want(need.Arrived, !c.stalled())
		// If even a new proof falls short, storage is below the revision asked for.
		return c.stalled() || shown.proof.Begun.After(need.Arrived)
	})
	if !met() {
		return nil
	}
	return shown
}
