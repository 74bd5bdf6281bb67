package cache

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// maxTurnWait is how long lists gather behind one that is slow to answer.
	maxTurnWait = 500 * time.Millisecond
	// maxShared bounds a shared answer. A larger one streams to one caller, and the others ask again.
	maxShared  = 32 << 20
	sharedStep = 256 << 10
)

// A Fetch sends a quorum list upstream with its caller's credential.
type Fetch func(context.Context) (*upstream.Response, error)

// A sharedList is the answer to one upstream request, for all who were waiting when it was sent.
type sharedList struct {
	callers atomic.Int32       // who have not yet closed the answer
	answer  *upstream.Response // set if all of it is in body
	body    [][]byte
	memory  int64
}

// Share lets identical quorum lists share an upstream request. A list that is alone goes at once.
// Those that come meanwhile, and are allowed, take the next request together. Share returns nil and
// no error if the caller must send its own after all, and reports whether the answer is another's.
func (c *Cache) Share(ctx context.Context, list string, allowed func() bool, fetch Fetch) (answer *upstream.Response, borrowed bool, err error) {
	if c.sharing.Busy(list) && !allowed() {
		return nil, false, nil
	}
	turn, first := c.sharing.Join(list, func(shared *sharedList) { shared.callers.Add(1) })
	shared := &turn.Value
	if !first {
		// The list may have become busy since it was looked at.
		if !allowed() || turn.Wait(ctx) != nil || shared.answer == nil {
			c.leave(shared)
			return nil, false, nil
		}
		return c.copyOf(shared, shared.answer, http.NoBody), true, nil
	}
	err = turn.Run(ctx, func() (err error) {
		answer, err = fetch(ctx)
		turn.GiveWay()
		if err == nil && answer.StatusCode == http.StatusOK && shared.callers.Load() > 1 {
			answer = c.spread(shared, answer)
		}
		return err
	})
	return answer, false, err
}

// spread reads an answer into memory for the other callers, as far as it fits. It returns the first caller's copy, or
// nil if the answer was cut short.
func (c *Cache) spread(shared *sharedList, answer *upstream.Response) *upstream.Response {
	for whole := answer.Whole; !whole; {
		if shared.memory >= maxShared || c.memory.Load()+sharedStep > c.config.Memory {
			return c.copyOf(shared, answer, answer.Body)
		}
		c.memory.Add(sharedStep)
		shared.memory += sharedStep
		// ReadFrom grows a buffer that has less than MinRead to spare.
		const fits = sharedStep - bytes.MinRead
		step := bytes.NewBuffer(make([]byte, 0, sharedStep))
		n, err := step.ReadFrom(io.LimitReader(answer.Body, fits))
		if err != nil {
			_ = answer.Body.Close()
			c.leave(shared)
			return nil
		}
		shared.body, whole = append(shared.body, step.Bytes()), n < fits
	}
	shared.answer = answer
	return c.copyOf(shared, answer, answer.Body)
}

// copyOf returns a caller's own copy of an answer: what is in memory, then the rest.
func (c *Cache) copyOf(shared *sharedList, answer *upstream.Response, rest io.ReadCloser) *upstream.Response {
	own, response, held := *answer, *answer.Response, net.Buffers(slices.Clone(shared.body))
	own.Response, response.Header = &response, answer.Header.Clone()
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&held, rest), rest}
	own.OnClose(sync.OnceFunc(func() { c.leave(shared) }))
	return &own
}

// leave frees a list's memory after its last caller.
func (c *Cache) leave(shared *sharedList) {
	if shared.callers.Add(-1) == 0 {
		c.memory.Add(-shared.memory)
	}
}
