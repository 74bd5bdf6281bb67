package cache

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// small is the number of objects up to which a reference list costs no more than any other request.
	small = 250
	// nudgeSeconds is the shortest watch that gets a bookmark: one comes 2 s before the timeout.
	nudgeSeconds = 3
	nudgeWait    = 2100 * time.Millisecond
)

// busy reports whether the feed is likely to deliver another event soon. The caller holds mu.
func (c *Collection) busy() bool { return time.Since(c.feed.moved) < c.cache.timing.feedWait }

// byFeed learns storage's revision from a one-item quorum list, and waits for the feed to pass it.
// It declines where that is unlikely to happen soon.
func (p *prover) byFeed(ctx context.Context, urgent bool) (proof Proof, ok bool, err error) {
	shown := p.snapshot.Load()
	if shown == nil || shown.store.len() <= small {
		return Proof{}, false, nil
	}
	p.mu.Lock()
	busy := p.busy()
	p.mu.Unlock()
	mayNudge := !urgent && time.Now().After(p.noBookmarksUntil)
	if !busy && !p.still && !mayNudge {
		return Proof{}, false, nil
	}
	listed, err := p.list(ctx, "limit=1", acceptMetadataList, func(wire.Item) error { return nil })
	if err != nil {
		return Proof{}, false, err
	}
	p.still = listed.revision == shown.complete
	var patience time.Duration
	if busy {
		patience = min(p.cache.timing.feedWait, p.referenceCost)
	}
	ok = p.await(ctx, patience, func() bool { return p.snapshot.Load().complete >= listed.revision }) ||
		mayNudge && p.nudge(ctx, listed.revision)
	return Proof{Kind: provedByFeed, Revision: listed.revision}, ok, nil
}

// nudge gets a bookmark within about a second, where the feed's own would take a minute: it opens a
// second, short watch. That spares a quiet collection a reference list every few seconds. It gives
// up as soon as a reader is waiting.
func (p *prover) nudge(ctx context.Context, revision consistency.Revision) bool {
	ctx, cancel := context.WithTimeout(ctx, nudgeWait)
	var interrupted bool
	var interrupter sync.WaitGroup
	interrupter.Go(func() {
		interrupted = p.await(ctx, nudgeWait, func() bool { return p.proving.urgent })
		cancel()
	})
	from := p.position().complete
	bookmark := p.shortWatch(ctx, from)
	cancel()
	interrupter.Wait()
	if bookmark < revision {
		if !interrupted && p.position().complete == from {
			p.noBookmarksUntil = time.Now().Add(p.cache.timing.reference)
		}
		return false
	}
	return p.settle(bookmark)
}

// settle advances the feed to a revision up to which it is known to have delivered everything.
func (c *Collection) settle(revision consistency.Revision) bool {
	return c.update(func() error {
		c.advance(revision)
		return nil
	}) == nil
}

// shortWatch returns the revision of a bookmark that comes before any event after from, or 0.
func (p *prover) shortWatch(ctx context.Context, from consistency.Revision) consistency.Revision {
	query := fmt.Sprintf("watch=1&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%d", nudgeSeconds, from)
	response, err := p.get(ctx, p.key, "", query, p.key.Encoding.ContentType())
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	event, err := wire.NewEventReader(response.Body, p.key.Encoding).Next()
	if err != nil || event.Type != watch.Bookmark {
		return 0
	}
	bookmark, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
	return bookmark
}
