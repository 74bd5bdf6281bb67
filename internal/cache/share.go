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

// A flight is one upstream request for all who were waiting when it left. Nobody may join later:
// the answer could lack a write that was committed before they arrived.
type flight struct {
	passengers atomic.Int32  // who have not yet closed the answer
	answering  chan struct{} // closed when the answer has begun
	landed     chan struct{} // closed when answer is set, or will not be
	answer     *upstream.Response
	body       [][]byte
	memory     int64
}

func newFlight() *flight {
	f := &flight{answering: make(chan struct{}), landed: make(chan struct{})}
	f.passengers.Store(1)
	return f
}

// A lane holds the flights of one list.
type lane struct{ flying, boarding *flight }

type lanes struct {
	mu  sync.Mutex
	all map[string]*lane // only those in use
}

// Share lets identical quorum lists share an upstream request. A list that is alone goes at once.
// Those that come meanwhile, and are allowed, take the next request together. Share returns nil and
// no error if the caller must send its own after all, and reports whether the answer is another's.
func (c *Cache) Share(ctx context.Context, list string, allowed func() bool, fetch Fetch) (_ *upstream.Response, borrowed bool, _ error) {
	if c.lanes.busy(list) && !allowed() {
		return nil, false, nil
	}
	f, before, leads := c.lanes.board(list)
	if !leads {
		// The lane may have become busy since it was looked at.
		if !allowed() || !wait(ctx, f.landed, nil) || f.answer == nil {
			c.leave(f)
			return nil, false, nil
		}
		return c.copyOf(f, f.answer, http.NoBody), true, nil
	}
	defer close(f.landed)
	if before != nil {
		wait(ctx, before.answering, time.After(maxTurnWait))
	}
	c.lanes.depart(list, f)
	answer, err := fetch(ctx)
	c.lanes.arrive(list, f)
	if err != nil || answer.StatusCode != http.StatusOK || f.passengers.Load() == 1 {
		return answer, false, err
	}
	if err := c.land(f, answer); err != nil {
		_ = answer.Body.Close()
		c.leave(f)
		return nil, false, nil
	}
	return c.copyOf(f, answer, answer.Body), false, nil
}

func wait(ctx context.Context, done <-chan struct{}, expired <-chan time.Time) bool {
	select {
	case <-done:
		return true
	case <-expired:
	case <-ctx.Done():
	}
	return false
}

func (l *lanes) busy(list string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all[list] != nil
}

// board joins the flight that has not yet left, or starts one behind the flight before.
func (l *lanes) board(list string) (f, before *flight, leads bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[list] == nil {
		l.all[list] = &lane{}
	}
	lane := l.all[list]
	if lane.boarding != nil {
		lane.boarding.passengers.Add(1)
		return lane.boarding, nil, false
	}
	lane.boarding = newFlight()
	return lane.boarding, lane.flying, true
}

func (l *lanes) depart(list string, f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*l.all[list] = lane{flying: f}
}

func (l *lanes) arrive(list string, f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(f.answering)
	if current := l.all[list]; current != nil && *current == (lane{flying: f}) {
		delete(l.all, list)
	}
}

// land reads an answer into memory for the passengers, as far as it fits.
func (c *Cache) land(f *flight, answer *upstream.Response) error {
	for whole := answer.Whole; !whole; {
		if f.memory >= maxShared || c.memory.Load()+sharedStep > c.config.Memory {
			return nil
		}
		c.memory.Add(sharedStep)
		f.memory += sharedStep
		// ReadFrom grows a buffer that has less than MinRead to spare.
		const fits = sharedStep - bytes.MinRead
		step := bytes.NewBuffer(make([]byte, 0, sharedStep))
		n, err := step.ReadFrom(io.LimitReader(answer.Body, fits))
		if err != nil {
			return err
		}
		f.body, whole = append(f.body, step.Bytes()), n < fits
	}
	f.answer = answer
	return nil
}

// copyOf returns a passenger's own copy of an answer: what is in memory, then the rest.
func (c *Cache) copyOf(f *flight, answer *upstream.Response, rest io.ReadCloser) *upstream.Response {
	own, response, held := *answer, *answer.Response, net.Buffers(slices.Clone(f.body))
	own.Response, response.Header = &response, answer.Header.Clone()
	response.Body = seat{Reader: io.MultiReader(&held, rest), close: sync.OnceValue(func() error {
		c.leave(f)
		return rest.Close()
	})}
	return &own
}

// leave frees a flight's memory after its last passenger.
func (c *Cache) leave(f *flight) {
	if f.passengers.Add(-1) == 0 {
		c.memory.Add(-f.memory)
	}
}

type seat struct {
	io.Reader
	close func() error
}

func (s seat) Close() error { return s.close() }
