package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// maxBundle bounds a bundle's requests, as a server bounds the streams of an HTTP/2 connection.
	maxBundle = 1000
	maxIdle   = 32
	// bundleGrace is how long a bundle outlives its connections, each of which ends with a cancelled request. No
	// apiserver restarts that fast.
	bundleGrace = time.Second
)

var errBundleEnded = errors.New("its connections have closed")

// A bundle stands in for one HTTP/2 connection where an upstream speaks only HTTP/1.1. There a connection takes one
// request at a time, so neither a check nor a probe could go beside the request that it is for.
//
// What was checked over a bundle holds only while its apiserver runs. So it ends with its last connection, and calls cut
// when the other side has closed one or refuses another.
type bundle struct {
	dial func(context.Context) (*http.ClientConn, error)
	cut  func()

	mu                sync.Mutex
	idle              []*http.ClientConn // the latest to be used is last
	busy              map[*http.ClientConn]struct{}
	reserved, dialing int
	used              time.Time // when a request last ended
	ended             bool
}

func newBundle(first *http.ClientConn, dial func(context.Context) (*http.ClientConn, error), cut func()) *bundle {
	return &bundle{dial: dial, cut: cut, idle: []*http.ClientConn{first}, busy: map[*http.ClientConn]struct{}{}, used: time.Now()}
}

// lock also takes note of the connections that have closed.
func (b *bundle) lock() (unlock func()) {
	b.mu.Lock()
	before := len(b.idle)
	if b.idle = slices.DeleteFunc(b.idle, func(conn *http.ClientConn) bool { return conn.Err() != nil }); len(b.idle) < before {
		b.cut()
	}
	b.ended = b.ended || len(b.idle)+len(b.busy)+b.dialing == 0 && time.Since(b.used) > bundleGrace
	return b.mu.Unlock
}

func (b *bundle) inFlight() int { return b.reserved + b.dialing + len(b.busy) }

func (b *bundle) InFlight() int {
	defer b.lock()()
	return b.inFlight()
}

func (b *bundle) Available() int {
	defer b.lock()()
	if b.ended {
		return 0
	}
	return maxBundle - b.inFlight()
}

func (b *bundle) Reserve() error {
	defer b.lock()()
	if b.ended || b.inFlight() >= maxBundle {
		return ErrTryAnotherLink
	}
	b.reserved++
	return nil
}

func (b *bundle) Release() {
	defer b.lock()()
	b.reserved--
}

func (b *bundle) Err() error {
	defer b.lock()()
	if b.ended {
		return errBundleEnded
	}
	return nil
}

func (b *bundle) Close() error {
	unlock := b.lock()
	conns := slices.AppendSeq(b.idle, maps.Keys(b.busy))
	b.idle, b.ended = nil, true
	unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
	return nil
}

// RoundTrip uses up a reservation.
func (b *bundle) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, err := b.take(req.Context())
	if err != nil {
		return nil, b.failed(req, fmt.Errorf("%w: %w", ErrTryAnotherLink, err))
	}
	resp, err := conn.RoundTrip(req)
	if err != nil {
		b.put(conn)
		return nil, b.failed(req, err)
	}
	resp.Body = bundleBody{resp.Body, sync.OnceFunc(func() { b.put(conn) })}
	return resp, nil
}

func (b *bundle) failed(req *http.Request, err error) error {
	if req.Context().Err() != nil {
		return context.Cause(req.Context())
	}
	b.cut()
	return err
}

// take returns a connection that is reserved for one request.
func (b *bundle) take(ctx context.Context) (conn *http.ClientConn, err error) {
	defer b.lock()()
	switch b.reserved--; {
	case b.ended || ctx.Err() != nil:
		return nil, errBundleEnded
	case len(b.idle) > 0:
		conn, b.idle = b.idle[len(b.idle)-1], b.idle[:len(b.idle)-1]
	default:
		b.dialing++
		b.mu.Unlock()
		conn, err = b.dial(ctx)
		b.mu.Lock()
		if b.dialing--; err != nil {
			return nil, err
		}
	}
	if b.ended || conn.Reserve() != nil {
		_ = conn.Close()
		return nil, errBundleEnded
	}
	b.busy[conn] = struct{}{}
	return conn, nil
}

// put takes a connection back from a request that has ended.
func (b *bundle) put(conn *http.ClientConn) {
	unlock := b.lock()
	delete(b.busy, conn)
	b.used = time.Now()
	keep := !b.ended && conn.Available() > 0 && len(b.idle) < maxIdle
	if keep {
		b.idle = append(b.idle, conn)
	}
	if unlock(); !keep {
		_ = conn.Close()
	}
}

// A bundleBody gives its connection back at its end.
type bundleBody struct {
	io.ReadCloser
	ended func()
}

func (b bundleBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

func (b bundleBody) Close() error {
	defer b.ended()
	return b.ReadCloser.Close()
}
