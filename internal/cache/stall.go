package cache

import (
	"context"
	"time"
)

// Readers wait for a fill or a proof only while pawl's own requests are being served. Its credential may be throttled
// while theirs is not.

const (
	// stallAfter is how long a request may go unanswered. Halfway there, a whole list gets a small one beside it.
	stallAfter = 2 * time.Second
	// longestExcused holds even if that is answered, since the list may be left in a queue that the credential has got out of.
	longestExcused = 3500 * time.Millisecond
)

// ask is Source.Get for a request that readers may be waiting for.
func (c *Collection) ask(ctx context.Context, key Key, name, query, accept string) (response *Response, err error) {
	var excused func(context.Context) bool
	if name == "" && query == "" {
		excused = c.servedPromptly
	}
	err = c.orStall(ctx, excused, func() (err error) {
		response, err = c.cache.config.Source.Get(ctx, key, name, query, accept)
		return err
	})
	return response, err
}

// servedPromptly reports whether a one-item list is. If so a whole list is slow for its size, as the readers' own would be.
func (c *Collection) servedPromptly(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, stallAfter/2)
	defer cancel()
	response, err := c.cache.config.Source.Get(ctx, c.key, "", oneItem, acceptMetadataList)
	if err == nil {
		_ = response.Body.Close()
	}
	return err == nil
}

// orStall runs work, and sends the readers away if that is slow and not excused. excused may be nil.
func (c *Collection) orStall(ctx context.Context, excused func(context.Context) bool, work func() error) error {
	working, done := context.WithCancel(ctx)
	judged := make(chan struct{})
	patience, latest := stallAfter, time.Now().Add(longestExcused)
	if excused != nil {
		patience /= 2
	}
	slow := time.AfterFunc(patience, func() {
		defer close(judged)
		if excused != nil && excused(working) {
			select {
			case <-working.Done():
			case <-time.After(time.Until(latest)):
			}
		}
		if working.Err() == nil {
			c.setStalled(true)
		}
	})
	err := work()
	if done(); !slow.Stop() {
		<-judged
	}
	if err == nil {
		c.setStalled(false)
	}
	return err
}

// stalled reports whether readers should not wait. One that has waited for the guard to find that out must not wait again
// here. The caller holds mu.
func (c *Collection) stalled() bool { return c.proving.stalled || c.cache.config.Source.Stalled(c.key) }

func (c *Collection) setStalled(stalled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.proving.stalled != stalled {
		c.proving.stalled = stalled
		c.notify()
	}
}
