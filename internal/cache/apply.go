package cache

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// apply takes one event from the feed.
func (c *Collection) apply(event wire.Event) error {
	if event.Type == watch.Bookmark {
		revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
		if !ordered {
			return errUnordered
		}
		c.settle(revision)
		return nil
	}
	item, err := c.format.ItemOf(event.Object)
	if err != nil {
		return err
	}
	o, err := c.newObject(event.Meta, item)
	if err != nil {
		return err
	}
	if err := c.update(func() error { return c.record(event.Type, o) }); err != nil {
		return err
	}
	return c.cache.makeRoom(c)
}

// update makes a change with mu held, unless the collection has ended.
func (c *Collection) update(change func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return c.ended
	}
	defer c.notify()
	return change()
}

// record stores an event's object, and passes the change on to readers and watchers.
func (c *Collection) record(kind watch.EventType, o *object) error {
	// An event that does not fit shows that an earlier one was lost.
	known := c.store.get(o.key)
	if o.revision <= c.feed.complete || (known == nil) != (kind == watch.Added) {
		return fmt.Errorf("%w: %s at revision %d does not follow from what it holds", errDiverged, kind, o.revision)
	}
	before := c.store.memory + c.history.memory
	if kind == watch.Deleted {
		c.store.remove(o.key)
	} else {
		c.store.put(o)
	}
	if o.revision > c.feed.revision {
		c.feed = position{revision: o.revision, complete: o.revision - 1}
	}
	c.feed.events++
	c.feed.moved, c.feed.alone = time.Now(), c.feed.events == 1 && kind != watch.Deleted

	change := change{kind: kind, object: o, previous: known, digest: c.store.digest}
	slowest := c.fanout.offer(&change, c.history.next())
	c.history.add(change)
	c.history.trim(slowest, c.store.memory, c.cache.config.Memory)
	c.chargeLocked(c.store.memory + c.history.memory - before)
	c.publish(o.revision, c.feed.complete)
	return nil
}

// advance notes that the feed has delivered every event up to a revision.
func (c *Collection) advance(revision consistency.Revision) {
	if revision >= c.feed.revision {
		c.feed.revision, c.feed.complete = revision, revision
		c.publish(revision, revision)
	}
}

// publish shows readers the store as it is, unless they already see a later revision.
func (c *Collection) publish(revision, complete consistency.Revision) {
	if shown := c.snapshot.Load(); revision > shown.complete {
		c.snapshot.Store(&snapshot{
			store: c.store.clone(), revision: revision, next: c.history.next(), complete: complete, proof: shown.proof,
		})
	}
}
