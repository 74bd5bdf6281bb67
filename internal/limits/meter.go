package limits

import (
	"context"
	"errors"
	"io"
	"net/http"
)

// busyStream is more than a stream reads between two writes, unless an event is large.
const busyStream = 96 << 10

// errNoRoom is not a Status, which a client could take as leave to resume from among a watch's opening events.
var errNoRoom = errors.New("pawl: past the limit of memory for this client")

type meterKey struct{}

type meter struct {
	claim  *Claim
	most   int
	cancel context.CancelCauseFunc
}

// Meter returns a context under which upstream answers are counted as they arrive, until they are Sent. A thousand
// large objects may each be half read at once. It counts up to most, and ends if there is no room.
func (c *Claim) Meter(ctx context.Context, most int) context.Context {
	ctx, cancel := context.WithCancelCause(ctx) // The request's own end frees it.
	return context.WithValue(ctx, meterKey{}, &meter{claim: c, most: most, cancel: cancel})
}

// Metered has an answer's body counted, if its request's context comes from Meter.
func Metered(ctx context.Context, resp *http.Response) {
	m, ok := ctx.Value(meterKey{}).(*meter)
	if !ok {
		return
	}
	resp.Body = &meteredBody{ReadCloser: resp.Body, meter: m, sends: m.claim.sends.Load()}
	// Over HTTP/1.1 each request takes an upstream connection.
	if resp.ProtoMajor == 1 && !m.claim.linked.Swap(true) {
		if err := m.claim.holdLink(); err != nil {
			_ = m.refuse(err)
		}
	}
}

func (c *Claim) holdLink() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hold(connBytes, toGrow)
}

// Answer returns how much is counted for the answer.
func (c *Claim) Answer() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(c.answer)
}

func (m *meter) refuse(err error) error {
	if m.claim.sends.Load() > 0 {
		err = errNoRoom
	}
	m.cancel(err)
	return err
}

type meteredBody struct {
	io.ReadCloser
	*meter
	// unsent has been read since the claim's sends were last seen to change.
	sends  uint32
	unsent int
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if sends := b.claim.sends.Load(); sends != b.sends {
		b.sends, b.unsent = sends, 0
	}
	if b.unsent >= b.most {
		return n, err
	}
	if b.unsent = min(b.unsent+n, b.most); b.claim.class == Stream && b.unsent < busyStream {
		return n, err
	}
	// A buffer that grows by doubling.
	if refusal := b.claim.HoldAnswer(2*b.unsent, true); refusal != nil {
		return n, b.refuse(refusal)
	}
	return n, err
}
