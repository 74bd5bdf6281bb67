package cache

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// small is the number of objects up to which a reference list costs no more than any other request.
	small   = 250
	oneItem = "limit=1"
	// bookmarkSeconds is the shortest watch that gets a bookmark: one comes 2 s before the timeout.
	bookmarkSeconds = 3
	bookmarkWait    = 2100 * time.Millisecond
)

// busy reports whether the feed is likely to deliver another event soon. The caller holds mu.
func (c *Collection) busy() bool { return time.Since(c.feed.moved) < feedWait }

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
	mayWatch := !urgent && time.Now().After(p.noBookmarksUntil)
	if !busy && !p.still && !mayWatch {
		return Proof{}, false, nil
	}
	listed, err := p.listOne(ctx, shown.revision)
	if err != nil {
		return Proof{}, false, err
	}
	p.still = listed.revision == shown.revision
	var wait time.Duration
	if busy {
		wait = min(feedWait, p.referenceCost)
	}
	ok = p.await(ctx, wait, func() bool { return p.completeAt(listed.revision) }) ||
		// An apiserver sends no bookmark at the revision of a watch's last event.
		mayWatch && listed.revision > p.position().revision && p.byBookmark(ctx, listed.revision)
	return Proof{Kind: provedByFeed, Revision: listed.revision}, ok, nil
}

// listOne makes the cheapest list that shows storage's revision.
func (c *Collection) listOne(ctx context.Context, least consistency.Revision) (listing, error) {
	return c.list(ctx, least, oneItem, acceptMetadataList, func(wire.Item) error { return nil })
}

// completeAt reports whether readers see every event up to a revision. The caller holds mu.
func (c *Collection) completeAt(revision consistency.Revision) bool {
	if c.feed.revision == revision && c.feed.alone {
		c.advance(revision)
	}
	return c.snapshot.Load().complete >= revision
}

// byBookmark gets a bookmark within about a second, where the feed's own would take a minute: it opens a
// second, short watch. That spares a quiet collection a reference list every few seconds. It ends
// as soon as a reader is waiting, or the feed has passed the revision by itself.
func (p *prover) byBookmark(ctx context.Context, revision consistency.Revision) bool {
	watching, cancel := context.WithTimeout(ctx, bookmarkWait)
	var interrupted bool
	var interrupter sync.WaitGroup
	interrupter.Go(func() {
		interrupted = p.await(watching, bookmarkWait, func() bool { return p.proving.urgent || p.completeAt(revision) })
		cancel()
	})
	from := p.position().complete
	last, bookmark := p.shortWatch(watching, from)
	cancel()
	interrupter.Wait()
	if bookmark >= revision {
		return p.await(ctx, feedWait, func() bool { return p.feed.has(last.revision, last.events) }) && p.settle(bookmark)
	}
	now := p.position().complete
	if !interrupted && now == from {
		p.noBookmarksUntil = time.Now().Add(referenceInterval)
	}
	return now >= revision
}

// settle advances the feed to a revision up to which it is known to have delivered everything.
func (c *Collection) settle(revision consistency.Revision) bool {
	return c.update(func() error {
		c.advance(revision)
		return nil
	}) == nil
}

// shortWatch returns the first bookmark after from, or 0, and the position of the last event before it. A feed that has
// had an event is not complete at that event's revision, so the watch starts before it and shows it again.
func (p *prover) shortWatch(ctx context.Context, from consistency.Revision) (last position, bookmark consistency.Revision) {
	query := fmt.Sprintf("watch=1&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%d", bookmarkSeconds, from)
	response, err := p.cache.config.Source.Get(ctx, p.key, "", query, p.key.Encoding.ContentType())
	if err != nil {
		return last, 0
	}
	defer response.Body.Close()
	for events := apiclient.EventsOf(response.Response); ; last.events++ {
		event, err := events.Next()
		revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
		switch {
		case err != nil, !ordered:
			return last, 0
		case event.Type == watch.Bookmark:
			return last, revision
		case revision > last.revision:
			last = position{revision: revision}
		}
	}
}
