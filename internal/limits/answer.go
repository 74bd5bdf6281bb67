package limits

import (
	"net/http"
	"time"
)

const (
	// SmallAnswer is the size up to which an answer is part of what every request is counted for.
	SmallAnswer = 16 << 10
	// overdrawnTimeout is how long a client may take to read an answer for which there was no room.
	overdrawnTimeout = 2 * time.Second

	// blockedAfter is when a stream's write counts as blocked. Until then little can pile up behind it.
	blockedAfter = 50 * time.Millisecond
	// streamBuffers are what a stream reads into and writes from while it is busy.
	streamBuffers = 128 << 10
)

// HoldBody counts more of a request's body, before it is read.
func (c *Claim) HoldBody(size int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hold(int64(size), toUpload)
}

// HoldAnswer counts the most that pawl holds of an answer at once. It is not refusable once a write has happened.
func (c *Claim) HoldAnswer(size int, refusable bool) error {
	if size <= SmallAnswer {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch more := int64(size) - c.answer; {
	case more <= 0, c.budget == nil:
		return nil
	case c.take(more, toGrow):
	case refusable:
		return c.refuseMemory()
	default:
		c.add(more)
		c.overdrawn = true
	}
	c.answer = int64(size)
	return nil
}

// BoundAnswer gives the client Timeout to read what is written from now on, so that it cannot hold its answer for ever.
func (c *Claim) BoundAnswer() {
	timeout := Timeout
	if c.overdrawn {
		timeout = overdrawnTimeout
	}
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(timeout))
}

// Sending says that a stream begins a write, which Sent ends. If the write blocks, the upstream may fill its window
// behind it, so that is counted then: to count it for every idle watch would leave room for very few.
func (c *Claim) Sending(end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end = end; c.timer == nil {
		c.timer = time.AfterFunc(blockedAfter, c.block)
	} else {
		c.timer.Reset(blockedAfter)
	}
}

// Sent gives back what was held for a stream's write, except for the part of the answer that it keeps.
func (c *Claim) Sent(keep int) {
	c.sends.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopSending()
	kept := min(c.answer, int64(keep))
	if spare := c.answer - kept + c.blocked; spare > 0 {
		c.add(-spare)
	}
	c.answer, c.blocked = kept, 0
}

func (c *Claim) stopSending() {
	if c.end != nil {
		c.end = nil
		c.timer.Stop()
	}
}

// block counts a blocked write. Nobody can see how much is really behind it, and a busy processor blocks writes too.
// So a stream without room is cut off only once memory is short in fact.
func (c *Claim) block() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch size := int64(Window() + streamBuffers); {
	case c.end == nil, c.budget == nil, c.blocked > 0:
	case c.take(size, toEnter):
		c.blocked = size
	case c.limits.live() < c.limits.plan.heap/2:
		c.timer.Reset(blockedAfter)
	default:
		_ = c.refuseMemory() // For the log: it is too late for a Status.
		c.end()
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}
