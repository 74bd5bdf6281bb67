package cache

import (
	"sort"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	changeOverhead = 96
	// History may always take minHistory bytes, or 3% of what the store takes. For a watcher that
	// has fallen behind it may take maxBacklog.
	minHistory = 1 << 20
	maxBacklog = 16 << 20
)

// A change is one event of the feed.
type change struct {
	kind     watch.EventType
	object   *object
	previous *object // nil for Added
	digest   digest  // of the store afterwards
}

// memory counts the versions that the change put out of the store, which only history now holds.
func (c *change) memory() int64 {
	memory := int64(changeOverhead)
	if c.previous != nil {
		memory += c.previous.memory()
	}
	if c.kind == watch.Deleted {
		memory += c.object.memory()
	}
	return memory
}

// seenThrough returns the type of event that a watcher gets, or "". An object that enters its
// selector is added, and one that leaves it is deleted.
func (c *change) seenThrough(s *selector) watch.EventType {
	was := c.previous != nil && s.matches(c.previous)
	is := c.kind != watch.Deleted && s.matches(c.object)
	switch {
	case was && is:
		return watch.Modified
	case is:
		return watch.Added
	case was:
		return watch.Deleted
	default:
		return ""
	}
}

// A history holds a collection's latest changes, numbered in order.
type history struct {
	changes []change
	first   uint64               // the number of changes[0]
	since   consistency.Revision // every change above it is held
	digest  digest               // of the store before changes[0]
	memory  int64
}

func (h *history) next() uint64 { return h.first + uint64(len(h.changes)) }

func (h *history) add(c change) {
	h.changes = append(h.changes, c)
	h.memory += c.memory()
}

// trim forgets old changes, but tries to keep those from wanted on.
func (h *history) trim(wanted uint64, storeMemory, cacheMemory int64) {
	usual := max(min(minHistory, cacheMemory/16), storeMemory/32)
	most := max(min(maxBacklog, cacheMemory/8), usual)
	for len(h.changes) > 1 && (h.memory > most || h.memory > usual && h.first < wanted) {
		oldest := &h.changes[0]
		h.since, h.digest = oldest.object.revision, oldest.digest
		h.memory -= oldest.memory()
		*oldest = change{}
		h.changes, h.first = h.changes[1:], h.first+1
	}
}

// after returns the number of the first change above a revision, if history reaches that far back.
func (h *history) after(revision consistency.Revision) (uint64, bool) {
	i := sort.Search(len(h.changes), func(i int) bool { return h.changes[i].object.revision > revision })
	return h.first + uint64(i), revision >= h.since
}

// digestAt returns the store's digest after the changes up to a revision that have come so far.
func (h *history) digestAt(revision consistency.Revision) (digest, bool) {
	next, held := h.after(revision)
	if next == h.first {
		return h.digest, held
	}
	return h.changes[next-h.first-1].digest, held
}
