// Package gather joins a connection's writes into fewer system calls.
//
// crypto/tls makes one for each record of 16 KiB, and the HTTP/2 server one each for an answer's headers, its body and its
// end. Nothing waits here for more to come: what is written while the sender is busy, or waits for a processor, goes
// out together.
package gather

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueued is how much may wait for the sender before a writer waits too. As much again may be on its way.
	maxQueued = 128 << 10
	// queueBytes is what both of those take, with the write that crosses the bound and a slice's spare capacity.
	queueBytes = 3 * maxQueued
	// grace is the least time that queued bytes get to leave.
	grace = time.Second
)

var queues = sync.Pool{New: func() any { return new([]byte) }}

// A Room is the memory that connections share for their queues. One that finds it full writes without a queue.
type Room struct{ free atomic.Int64 }

// NewRoom returns a Room of so many bytes.
func NewRoom(size int64) *Room {
	r := &Room{}
	r.free.Store(size / queueBytes)
	return r
}

func (r *Room) enter() bool {
	if r.free.Add(-1) < 0 {
		r.leave()
		return false
	}
	return true
}

func (r *Room) leave() { r.free.Add(1) }

// A Conn is a connection that gathers its writes once it is started. While idle it holds no buffer and no goroutine.
type Conn struct {
	net.Conn
	room    *Room
	started atomic.Bool

	mu      sync.Mutex
	changed sync.Cond
	queue   *[]byte
	sending bool
	err     error
}

// New returns a Conn that is not started.
func New(conn net.Conn, room *Room) *Conn {
	c := &Conn{Conn: conn, room: room}
	c.changed.L = &c.mu
	return c
}

// Start makes Write return before its bytes are sent, and a later Write report their failure. That suits a protocol that
// does not time its writes by the connection's deadline.
func (c *Conn) Start() { c.started.Store(true) }

// Started reports whether Start has been called.
func (c *Conn) Started() bool { return c.started.Load() }

// Write must not be called again before it returns, which crypto/tls sees to.
func (c *Conn) Write(p []byte) (int, error) {
	if c.Started() {
		if queued, err := c.enqueue(p); err != nil {
			return 0, err
		} else if queued {
			return len(p), nil
		}
	}
	return c.Conn.Write(p)
}

// enqueue declines only while nothing is queued or on its way, so that a direct write overtakes nothing.
func (c *Conn) enqueue(p []byte) (queued bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && c.queue != nil && len(*c.queue) >= maxQueued {
		c.changed.Wait()
	}
	if c.err != nil || !c.sending && !c.room.enter() {
		return false, c.err
	}
	if c.queue == nil {
		c.queue, _ = queues.Get().(*[]byte)
	}
	*c.queue = append(*c.queue, p...)
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return true, nil
}

// send runs until the queue is empty.
func (c *Conn) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queue != nil {
		batch := c.queue
		c.queue = nil
		c.changed.Broadcast()
		c.mu.Unlock()
		_, err := c.Conn.Write(*batch)
		*batch = (*batch)[:0]
		queues.Put(batch)
		c.mu.Lock()
		if err != nil {
			c.err, c.queue = err, nil
			// There may be no later Write to say so. The reader learns it.
			_ = c.Conn.Close()
		}
	}
	c.sending = false
	c.room.leave()
	c.changed.Broadcast()
}

// SetWriteDeadline leaves queued bytes their grace: crypto/tls sets a deadline of now right after its last write.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if c.Started() && !t.IsZero() && time.Until(t) < grace {
		t = time.Now().Add(grace)
	}
	return c.Conn.SetWriteDeadline(t)
}

// Close first sends what is queued, unless that takes longer than the grace.
func (c *Conn) Close() error {
	c.mu.Lock()
	if c.err == nil {
		c.err = net.ErrClosed
		c.changed.Broadcast()
	}
	if c.sending {
		_ = c.SetWriteDeadline(time.Now()) // It fails only on a closed connection, where the sender fails too.
	}
	for c.sending {
		c.changed.Wait()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}
