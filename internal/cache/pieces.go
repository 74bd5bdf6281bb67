package cache

import (
	"hash/maphash"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// A run of objects is compressed as one piece of about runSize bytes. Longer runs compress better,
	// and shorter ones are cheaper to redo.
	runSize     = 96 << 10
	runOverhead = 128
	// maxGzipViews bounds the different lists of one collection whose pieces are kept.
	maxGzipViews = 16
)

// A run is the compressed form of consecutive items of a list.
type run struct {
	piece
	serials []uint64
	first   bool
}

func (r *run) holds(objects []*object, first bool) bool {
	return r.first == first && slices.EqualFunc(r.serials, objects, func(serial uint64, o *object) bool { return serial == o.serial })
}

// A gzipView keeps the runs of the last answer to one list.
type gzipView struct {
	compressing sync.Mutex // so that readers who come together compress once

	// Under the lock of gzipViews.
	runs   map[uint64]*run // by the serial of the first object
	memory int64
	used   time.Time
}

type gzipViews struct {
	mu    sync.Mutex
	views map[string]*gzipView
}

// compress returns objects as gzip pieces, compressing only the runs that changed since the same
// list was last read. It returns nil if there is no memory for that: gzip is optional.
func (c *Collection) compress(req *Request, objects []*object) []piece {
	view := c.gzipView(req.selection)
	view.compressing.Lock()
	defer view.compressing.Unlock()
	c.gzips.mu.Lock()
	old := view.runs
	c.gzips.mu.Unlock()

	runs, pieces := make(map[uint64]*run, len(old)), make([]piece, 0, len(old)+1)
	var memory, fresh int64
	for first := true; len(objects) > 0; first = false {
		n := runLength(objects)
		r := old[objects[0].serial]
		if r == nil || !r.holds(objects[:n], first) {
			r = c.newRun(objects[:n], first)
			if fresh += int64(cap(r.deflated)); c.cache.memory.Load()+fresh > c.cache.config.Memory {
				return nil
			}
		}
		runs[r.serials[0]], pieces, objects = r, append(pieces, r.piece), objects[n:]
		memory += int64(cap(r.deflated) + 8*n + runOverhead)
	}

	c.gzips.mu.Lock()
	defer c.gzips.mu.Unlock()
	if c.gzips.views[req.selection] == view {
		c.charge(memory - view.memory)
		view.runs, view.memory = runs, memory
	}
	return pieces
}

// runLength returns how many objects belong to the first one's run. An object's key decides whether
// it ends one, so that a change to the list leaves all other runs as they were.
func runLength(objects []*object) int {
	size := 0
	for i, o := range objects {
		size += len(o.item)
		// Sizes are rounded so that a small edit seldom moves a boundary.
		if size >= 4*runSize || size >= runSize/4 && maphash.String(hashSeed, o.key)%runSize < uint64(len(o.item)|0x3ff) {
			return i + 1
		}
	}
	return len(objects)
}

// compressing bounds the compressors in use, which take a megabyte each. More than one for each processor gain nothing.
var compressing = make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))

func (c *Collection) newRun(objects []*object, first bool) *run {
	compressing <- struct{}{}
	defer func() { <-compressing }()
	buffer := writeBuffers.Get().(*[writeSize]byte)
	defer writeBuffers.Put(buffer)
	r, items := &run{serials: make([]uint64, len(objects)), first: first}, buffer[:0]
	for i, o := range objects {
		r.serials[i], items = o.serial, c.format.AppendItem(items, o.item, first && i == 0)
	}
	r.piece = deflate(items)
	return r
}

// gzipView returns the view of a list, in place of the one least recently used if need be.
func (c *Collection) gzipView(selection string) *gzipView {
	g := &c.gzips
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.views[selection] == nil {
		if len(g.views) >= maxGzipViews {
			oldest := slices.MinFunc(slices.Collect(maps.Keys(g.views)), func(a, b string) int { return g.views[a].used.Compare(g.views[b].used) })
			c.charge(-g.views[oldest].memory)
			delete(g.views, oldest)
		}
		g.views[selection] = &gzipView{}
	}
	g.views[selection].used = time.Now()
	return g.views[selection]
}

func (c *Collection) dropGzips() {
	c.gzips.mu.Lock()
	defer c.gzips.mu.Unlock()
	for _, view := range c.gzips.views {
		c.charge(-view.memory)
	}
	clear(c.gzips.views)
}
