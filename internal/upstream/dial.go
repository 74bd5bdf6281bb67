package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// maxDials bounds the connections that are made side by side for a crowd.
const maxDials = 16

// A dial is a connection being made, which the requests of its class wait for.
type dial struct {
	began   time.Time
	waiters int
	done    chan struct{}
	link    *Link
	err     error
}

// reserve returns a link with a stream reserved for req, and dials if no link
// but those in skip has room.
func (u *Upstream) reserve(ctx context.Context, req *Request, skip []*Link) (*Link, error) {
	for began := time.Now(); ; {
		link, pending := u.reserveOrDial(req, skip)
		if link != nil {
			return link, nil
		}
		select {
		case <-pending.done:
		case <-time.After(time.Second):
			if time.Since(began) > dialTimeout {
				return nil, fmt.Errorf("connecting to %s: %w", u.URL(), errNoAnswer)
			}
			continue
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if pending.err != nil {
			return nil, pending.err
		}
		// An unready link is passed over by later requests, but one that dialed must not dial for ever.
		if pending.link.unready.Load() && pending.link.reserve(req) {
			return pending.link, nil
		}
		if pending.link.Closed() {
			return nil, fmt.Errorf("%s closed a new connection", u.URL())
		}
	}
}

func (u *Upstream) reserveOrDial(req *Request, skip []*Link) (*Link, *dial) {
	want := classOf(req)
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, link := range u.links {
		// When nothing at the address is ready, an unready link is as good as a new one.
		passOver := link.unready.Load() && u.health.ready && u.pool.shared
		if link.class == want && !passOver && !slices.Contains(skip, link) && link.reserve(req) {
			return link, nil
		}
	}
	pending := u.dialing[want]
	// A balancer may have sent the dial to a frozen apiserver, which never finishes the handshake.
	// And whoever comes after a crowd must not wait while its links are made one by one.
	if pending == nil || u.pool.shared && time.Since(pending.began) > 2*hedgeAfter || pending.waiters >= usualStreams-headroom && u.dials < maxDials {
		pending = &dial{began: time.Now(), done: make(chan struct{})}
		u.dialing[want] = pending
		u.dials++
		u.health.redialed = u.health.redialed || u.reconnects()
		go func() {
			link, err := u.dial(u.pool.ctx, req)
			u.mu.Lock()
			defer u.mu.Unlock()
			pending.link, pending.err = link, err
			u.dials--
			if u.dialing[want] == pending {
				delete(u.dialing, want)
			}
			close(pending.done)
		}()
	}
	pending.waiters++
	return nil, pending
}

// dial makes a link in the class of req.
func (u *Upstream) dial(ctx context.Context, req *Request) (*Link, error) {
	link, err := u.connect(ctx, classOf(req))
	if err != nil {
		return nil, err
	}
	// A balancer may lead to an apiserver that is starting, whose 403 and 404
	// are not to be believed.
	if u.pool.shared && errors.Is(link.testReady(ctx, req), errUnauthenticated) {
		// The request needs another link to get its own 401.
		_ = link.conn.Close()
		if link, err = u.connect(ctx, classOf(req)); err != nil {
			return nil, err
		}
	}
	u.add(link)
	return link, nil
}

func (u *Upstream) connect(ctx context.Context, class class) (*Link, error) {
	link := &Link{upstream: u, class: class, dialed: time.Now(), askedReadyz: make(chan time.Time, 1)}
	link.askedReadyz <- time.Time{}
	link.used.Store(link.dialed.Unix())
	transport, err := u.pool.dialer.transport(class.own)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCredential, err)
	}
	if class.own {
		if link.certificate, err = u.pool.certificate(ctx, unhealthyWait); err != nil {
			return nil, err
		}
	}
	dial := func(ctx context.Context) (*http.ClientConn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return transport.NewClientConn(ctx, u.url.Scheme, u.Address())
	}
	first, err := dial(ctx)
	if u.noteDial(err); err != nil {
		u.markGone(err)
		return nil, fmt.Errorf("connecting to %s: %w", u.URL(), err)
	}
	// net/http shows the protocol only in how many requests a connection takes.
	if link.conn = first; first.Available() == 1 {
		link.conn = newBundle(first, dial, link.Retire)
	}
	u.http1.Store(link.conn != first)
	return link, nil
}

// reconnects reports whether every link has closed and none has replaced them. The apiserver may then be starting: it holds a
// dial, and so a health check, until it serves, and refuses what comes first. The caller holds mu.
func (u *Upstream) reconnects() bool {
	return len(u.links)+u.dials > 0 && !slices.ContainsFunc(u.links, func(link *Link) bool { return !link.Closed() })
}
