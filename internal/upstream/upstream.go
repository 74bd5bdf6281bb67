package upstream

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

	http1 atomic.Bool // the latest link is a bundle
	// mayAskReadyz is set once pawl's own credential has passed it.
	mayAskReadyz atomic.Bool
	rejectsOwn   atomic.Bool
	// When a caller's request for storage was last served, and when one last failed.
	served, failed atomic.Pointer[time.Time]
	// answered is when the latest request that showsHealth and succeeded was sent, in Unix nanoseconds.
	answered atomic.Int64

	// firstDial gets the outcome of the first, for FailIfUnverified.
	firstDial chan error
	dialed    sync.Once

	mu      sync.Mutex
	links   []*Link
	dialing map[class]*dial // the latest
	dials   int             // under way
	lagging map[schema.GroupResource]lag
	health  health
}

type lag struct{ since, seen time.Time }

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
	certificate, certificateErr := u.pool.certificate(u.pool.ctx, pluginPatience)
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
		if all || link.Closed() || link.conn.InFlight() == 0 && link.vetting.Load() == 0 && time.Since(time.Unix(link.used.Load(), 0)) > keep {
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

func (u *Upstream) lags(resource schema.GroupResource) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	_, lags := u.lagging[resource]
	return lags
}

// MarkLagging is Link.Lagging that leaves every link in use.
func (u *Upstream) MarkLagging(resource schema.GroupResource, since time.Time) {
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
