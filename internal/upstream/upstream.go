package upstream

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// idleTimeout is how long an unused link is kept.
	idleTimeout = 90 * time.Second
	// retiredTimeout leaves a link from Peers, or a retired one, open for the probes that are about to use it.
	retiredTimeout = peerLinkLife + time.Second
	// lagMemory is how long an upstream is avoided after it was last seen to lag.
	lagMemory = 10 * time.Second
)

// An Upstream is one address at which apiservers answer.
type Upstream struct {
	pool *Pool
	url  *url.URL

	mu      sync.Mutex
	links   []*Link
	dialing map[class]*dial
	lagging map[schema.GroupResource]lag
	health  health
}

type lag struct{ since, seen time.Time }

// A dial is a connection being made, which all the requests of its class wait for.
type dial struct {
	began time.Time
	done  chan struct{}
	link  *Link
	err   error
}

// URL returns the upstream's URL, without any password.
func (u *Upstream) URL() string { return u.url.Redacted() }

// resolve returns the upstream's URL for a path and query, keeping the path's escaping.
func (u *Upstream) resolve(target *url.URL) *url.URL {
	resolved := *u.url
	resolved.Path = u.url.Path + target.Path
	if u.url.RawPath != "" || target.RawPath != "" {
		resolved.RawPath = u.url.EscapedPath() + target.EscapedPath()
	}
	resolved.RawQuery = target.RawQuery
	return &resolved
}

// Address returns the upstream's host and port.
func (u *Upstream) Address() string {
	port := u.url.Port()
	return net.JoinHostPort(u.url.Hostname(), cmp.Or(port, map[string]string{"https": "443", "http": "80"}[u.url.Scheme]))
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
	if pending == nil || u.pool.shared && time.Since(pending.began) > 2*hedgeAfter {
		pending = &dial{began: time.Now(), done: make(chan struct{})}
		u.dialing[want] = pending
		go func() {
			link, err := u.dial(u.pool.ctx, req)
			u.mu.Lock()
			defer u.mu.Unlock()
			pending.link, pending.err = link, err
			if u.dialing[want] == pending {
				delete(u.dialing, want)
			}
			close(pending.done)
		}()
	}
	return nil, pending
}

// dial makes a link in the class of req.
func (u *Upstream) dial(ctx context.Context, req *Request) (*Link, error) {
	link, err := u.connect(ctx, classOf(req))
	if err != nil {
		return nil, err
	}
	// A balancer may lead to an apiserver that is starting, whose 403 and 404
	// are not to be believed. An unproven request would retire the link.
	if u.pool.shared && link.class.proven {
		ctx, cancel := context.WithTimeout(ctx, newLinkTimeout)
		defer cancel()
		code, err := link.get(ctx, req, readyz)
		link.unready.Store(err == nil && code >= http.StatusInternalServerError)
	}
	u.add(link)
	return link, nil
}

func (u *Upstream) connect(ctx context.Context, class class) (*Link, error) {
	link := &Link{upstream: u, class: class, dialed: time.Now()}
	link.used.Store(link.dialed.Unix())
	transport, err := u.pool.dialer.transport(class.own)
	if err == nil && class.own {
		link.certificate, err = u.pool.dialer.certificate()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCredential, err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if link.conn, err = transport.NewClientConn(ctx, u.url.Scheme, u.Address()); err != nil {
		u.markUnready(err)
		return nil, fmt.Errorf("connecting to %s: %w", u.URL(), err)
	}
	return link, nil
}

// add makes a link available to requests, and has it closed in the end.
func (u *Upstream) add(link *Link) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.pool.ctx.Err() != nil {
		_ = link.conn.Close()
		return
	}
	u.links = append(slices.DeleteFunc(u.links, (*Link).Closed), link)
}

// closeUnused closes the links that are no longer needed, or all of them.
func (u *Upstream) closeUnused(all bool) {
	certificate, certificateErr := u.pool.dialer.certificate()
	u.mu.Lock()
	var unused []*Link
	u.links = slices.DeleteFunc(u.links, func(link *Link) bool {
		if link.class.own && certificateErr == nil && link.certificate != certificate {
			link.Retire()
		}
		keep := idleTimeout
		if link.retired.Load() || link.probesOnly.Load() || link.unready.Load() || link.conn.Available() == 0 {
			keep = retiredTimeout
		}
		// Reservations are made under u.mu, so none can come between this test and the removal.
		if all || link.Closed() || link.conn.InFlight() == 0 && time.Since(time.Unix(link.used.Load(), 0)) > keep {
			unused = append(unused, link)
			return true
		}
		return false
	})
	for resource, lag := range u.lagging {
		if time.Since(lag.seen) > lagMemory {
			delete(u.lagging, resource)
		}
	}
	u.mu.Unlock()
	for _, link := range unused {
		_ = link.conn.Close()
	}
}

func (u *Upstream) markLagging(resource schema.GroupResource, since time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if earlier, ok := u.lagging[resource]; ok && earlier.since.Before(since) {
		since = earlier.since
	}
	u.lagging[resource] = lag{since: since, seen: time.Now()}
}

// parseURL reads an upstream's address.
func parseURL(address string, defaultTLS bool) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = map[bool]string{true: "https://", false: "http://"}[defaultTLS] + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.RawQuery != "" {
		return nil, fmt.Errorf("upstream %q is not an apiserver's URL; write it as https://HOST:PORT", address)
	}
	parsed.Path, parsed.RawPath = strings.TrimRight(parsed.Path, "/"), strings.TrimRight(parsed.RawPath, "/")
	return parsed, nil
}
