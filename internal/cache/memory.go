package cache

import "time"

// inUse is how lately a collection must have been read to be safe from eviction by its equals.
// Without it, two that do not fit together would evict each other for ever.
const inUse = 30 * time.Second

// chargeLocked accounts for bytes that the collection has taken or given up. The caller holds mu.
func (c *Collection) chargeLocked(bytes int64) {
	if c.ended == nil {
		c.memory += bytes
		c.cache.memory.Add(bytes)
	}
}

func (c *Collection) charge(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chargeLocked(bytes)
}

// Keep counts copies as the cache's own until release is called, so that it does not fill up again beside them.
func (c *Cache) Keep(copies []Copy) (release func()) {
	var memory int64
	for _, held := range copies {
		memory += held.object.memory()
	}
	c.memory.Add(memory)
	return func() { c.memory.Add(-memory) }
}

func (c *Cache) overBound() bool { return c.memory.Load() > c.config.Memory }

// makeRoom brings the cache back within its bound after a collection has grown, giving up what is
// worth least first. If that is not enough, the collection must end with the error returned.
func (c *Cache) makeRoom(grown *Collection) error {
	if !c.overBound() {
		return nil
	}
	c.dropEnded(func(heldObjects) bool { return c.overBound() })
	for _, col := range c.list() {
		if c.overBound() {
			col.dropGzips()
		}
	}
	for c.overBound() {
		evicted := c.leastRead(grown)
		if evicted == nil {
			return errMemory
		}
		evicted.end(errMemory)
	}
	return nil
}

// leastRead returns the collection that has been unread for longest, of those that may make way.
func (c *Cache) leastRead(grown *Collection) (evicted *Collection) {
	longest := time.Duration(-1)
	for _, col := range c.list() {
		if col == grown || col.snapshot.Load() == nil {
			continue
		}
		if unread := col.unread(); unread > longest && (unread >= inUse || grown.named && !col.named) {
			evicted, longest = col, unread
		}
	}
	return evicted
}
