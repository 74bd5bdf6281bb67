package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	probeTimeout = 1500 * time.Millisecond
	// probeName is an object that need not exist: asking for it costs one lookup, in a watch cache or in etcd.
	probeName = "pawl-lag-probe"
)

var (
	// errInconclusive is an answer that says nothing about lag, such as 429.
	errInconclusive = errors.New("the probe was inconclusive")
	errThrottled    = fmt.Errorf("%w: it was throttled", errInconclusive)
	errRefused      = fmt.Errorf("%w: it was refused", errInconclusive)
	errUnauthorized = fmt.Errorf("%w: the credential is no longer valid", errRefused)
)

// A prober asks apiservers about one scope, with one credential.
type prober struct {
	// ctx is a feed's, because a caller's credential is lent only while its watch is open.
	ctx        context.Context
	group      *group
	scope      upstream.Scope
	credential identity.Credential
}

func (f *Feed) prober() prober {
	return prober{ctx: f.ctx, group: f.group, scope: f.spec.Scope, credential: f.spec.Credential}
}

// cacheRevision returns how far the watch cache behind a link has come.
func (p prober) cacheRevision(link *upstream.Link) (consistency.Revision, error) {
	revision, err := p.lookUp(link, url.Values{"resourceVersion": {"0"}}, probeTimeout)
	p.noteWait(err)
	return revision, err
}

// noteWait has other credentials preferred if a probe's error may be this one's alone.
func (p prober) noteWait(err error) {
	if errors.Is(err, errThrottled) || errors.Is(err, context.DeadlineExceeded) {
		p.group.keptWaiting.Store(new(p.credential.Key()))
	}
}

func (p prober) keptWaiting() bool {
	key := p.group.keptWaiting.Load()
	return key != nil && *key == p.credential.Key()
}

// refresh is cacheRevision for a cache that should be at a revision. A quiet
// resource's cache stays far below the store's revision, but from Kubernetes
// 1.31 a quorum list brings it up.
func (p prober) refresh(link *upstream.Link, target consistency.Revision) (consistency.Revision, error) {
	if have, err := p.cacheRevision(link); err != nil || have >= target {
		return have, err
	}
	_, _ = p.lookUp(link, url.Values{}, lagGrace) // only its effect counts
	return p.cacheRevision(link)
}

// bringUp returns how far a watch cache has come just after a quorum list, which from Kubernetes 1.31 brings a healthy one
// to storage's revision.
func (p prober) bringUp(link *upstream.Link) (have, stored consistency.Revision, err error) {
	if stored, err = p.lookUp(link, url.Values{}, sampleTimeout); err == nil {
		have, err = p.lookUp(link, url.Values{"resourceVersion": {"0"}}, sampleTimeout)
	}
	return have, stored, err
}

// A WatchCache is that of one resource behind one link, for a caller that has no feed.
type WatchCache struct {
	prober prober
	link   *upstream.Link
}

// WatchCacheOf returns one that is asked with the credential, until ctx ends.
func WatchCacheOf(ctx context.Context, link *upstream.Link, scope upstream.Scope, credential identity.Credential) WatchCache {
	return WatchCache{prober{ctx: ctx, group: &group{}, scope: scope, credential: credential}, link}
}

// Revision returns how far it has come.
func (c WatchCache) Revision() (consistency.Revision, error) { return c.prober.cacheRevision(c.link) }

// MayLag reports whether it fails to catch up with storage at once.
func (c WatchCache) MayLag() bool {
	have, stored, err := c.prober.bringUp(c.link)
	return have < stored || errors.Is(err, context.DeadlineExceeded)
}

// lookUp lists one name, and returns the list's revision.
func (p prober) lookUp(link *upstream.Link, query url.Values, timeout time.Duration) (consistency.Revision, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	var list apiclient.Object
	listIn := func(namespace string) error {
		scope := upstream.Scope{Resource: p.scope.Resource, Namespace: namespace, Name: cmp.Or(p.scope.Name, probeName)}
		client := p.client(link)
		_, err := client.Decode(ctx, client.Request(scope.URL(query), apiclient.MetadataList), &list)
		return err
	}

	// Without a namespace, a name is looked for among all the objects.
	namespace := p.scope.Namespace
	if namespace == "" && !p.group.unnamespaced.Load() {
		namespace = "default"
	}
	err := listIn(namespace)
	if apiclient.CodeOf(err) == http.StatusNotFound && namespace != p.scope.Namespace {
		// An apiserver that is starting says 404 to both.
		if err = listIn(""); err == nil {
			p.group.unnamespaced.Store(true)
		}
	}
	revision, ordered := consistency.ParseRevision(list.Metadata.ResourceVersion)
	if p.ctx.Err() != nil || err == nil && !ordered {
		return 0, errInconclusive
	}
	return revision, probeError(err)
}

func (p prober) client(link *upstream.Link) apiclient.Client {
	return apiclient.Client{Credential: p.credential, Link: link}
}

// probeError says what an answer that a probe cannot use means for it. Other errors stay as they are.
func probeError(err error) error {
	switch code := apiclient.CodeOf(err); {
	case code == http.StatusUnauthorized:
		return errUnauthorized
	case code == http.StatusForbidden, code == http.StatusMethodNotAllowed, code == http.StatusBadRequest:
		return errRefused
	case code == http.StatusTooManyRequests:
		return errThrottled
	case code != 0, errors.Is(err, apiclient.ErrUnusable):
		return errInconclusive
	default:
		return err
	}
}

// beside returns a link that may take the credential, to an apiserver that has come as far as a peer.
func (p prober) beside(other peer) (*upstream.Link, error) {
	if other.link.CanAsk(p.credential) {
		return other.link, nil
	}
	err := errInconclusive
	for _, link := range p.linksTo(other.link.Upstream()) {
		if !p.group.tracker.pool.Shared() {
			return link, nil
		}
		var have consistency.Revision
		if have, err = p.cacheRevision(link); have >= other.revision {
			return link, nil
		}
	}
	return nil, cmp.Or(err, errInconclusive)
}

// links returns links that reach as many different apiservers as can be found.
func (p prober) links() []*upstream.Link {
	ctx, cancel := context.WithTimeout(p.ctx, 2*probeTimeout) // A dial takes several round trips.
	defer cancel()
	return p.group.tracker.pool.Peers(ctx, &upstream.Request{Credential: p.credential})
}

func (p prober) linksTo(u *upstream.Upstream) []*upstream.Link {
	return slices.DeleteFunc(slices.Clone(p.links()), func(link *upstream.Link) bool { return link.Upstream() != u })
}
