package guard

import (
	"context"
	"time"
)

// A flight is work that many may wait for.
type flight struct {
	done chan struct{}
	err  error
}

func newFlight() *flight { return &flight{done: make(chan struct{})} }

func (f *flight) finish(err error) {
	f.err = err
	close(f.done)
}

func (f *flight) wait(ctx context.Context) error {
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// waitFor is wait for those who can do without the result.
func (f *flight) waitFor(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = f.wait(ctx)
}

// launch runs work on a goroutine that Run waits for, and finishes f. The caller holds g.mu.
func (g *Guard) launch(f *flight, work func() error) {
	if err := g.ctx.Err(); err != nil {
		f.finish(err)
		return
	}
	g.tasks.Go(func() { f.finish(work()) })
}

// join returns the flight in slot, which it first starts unless one is running. The caller holds g.mu.
func (g *Guard) join(slot **flight, work func() error) *flight {
	if running := *slot; running != nil {
		return running
	}
	*slot = newFlight()
	g.launch(*slot, func() error {
		defer g.locked(func() { *slot = nil })
		return work()
	})
	return *slot
}

func (g *Guard) locked(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	do()
}

// A queue runs a domain's checks one at a time. All who ask while one runs share the next.
type queue struct {
	running bool
	next    *flight
	brief   brief
}

// request returns a check of d that has not yet begun. The caller holds g.mu.
func (g *Guard) request(d *domain, b brief) *flight {
	q := &d.queue
	q.brief.add(b)
	if q.next == nil {
		q.next = newFlight()
	}
	next := q.next
	if !q.running {
		g.advance(d)
	}
	return next
}

// advance starts the next check, if one is asked for. The caller holds g.mu.
func (g *Guard) advance(d *domain) {
	next, b := d.queue.next, d.queue.brief
	d.queue = queue{running: next != nil && g.ctx.Err() == nil}
	if next != nil {
		g.launch(next, func() error {
			defer g.locked(func() { g.advance(d) })
			return g.check(d, target{}, b)
		})
	}
}

// recheck waits for a check of d that begins after the call.
func (g *Guard) recheck(d *domain, b brief) error {
	g.mu.Lock()
	f := g.request(d, b)
	g.mu.Unlock()
	return f.wait(g.ctx)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
