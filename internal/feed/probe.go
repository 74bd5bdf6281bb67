package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	probeTimeout = 1500 * time.Millisecond
	// probeName is an object that need not exist: asking for it costs one lookup, in a watch cache or in etcd.
	probeName = "pawl-lag-probe"
)

var (
	// errInconclusive is an answer that says nothing about lag, such as 429.
	errInconclusive = errors.New("the probe was inconclusive")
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
	return p.lookUp(link, url.Values{"resourceVersion": {"0"}}, probeTimeout)
}

// reach is cacheRevision for a cache that should be at a revision. A quiet
// resource's cache stays far below the store's revision, but from Kubernetes
// 1.31 a quorum list brings it up.
func (p prober) reach(link *upstream.Link, target consistency.Revision) (consistency.Revision, error) {
	if have, err := p.cacheRevision(link); err != nil || have >= target {
		return have, err
	}
	_, _ = p.lookUp(link, url.Values{}, lagGrace) // only its effect counts
	return p.cacheRevision(link)
}

// lookUp lists one name, and returns the list's revision.
func (p prober) lookUp(link *upstream.Link, query url.Values, timeout time.Duration) (consistency.Revision, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	list := func(namespace string) (*upstream.Response, error) {
		scope := upstream.Scope{Resource: p.scope.Resource, Namespace: namespace, Name: cmp.Or(p.scope.Name, probeName)}
		req := scope.Probe(p.credential)
		req.URL = scope.URL(query)
		resp, err := link.Do(ctx, req)
		if err == nil {
			_ = resp.Body.Close()
		}
		return resp, err
	}

	// Without a namespace, a name is looked for among all the objects.
	namespace := p.scope.Namespace
	if namespace == "" && !p.group.unnamespaced.Load() {
		namespace = "default"
	}
	resp, err := list(namespace)
	if err == nil && resp.StatusCode == http.StatusNotFound && namespace != p.scope.Namespace {
		// An apiserver that is starting says 404 to both.
		if resp, err = list(""); err == nil && resp.StatusCode == http.StatusOK {
			p.group.unnamespaced.Store(true)
		}
	}
	switch {
	case p.ctx.Err() != nil:
		return 0, errInconclusive
	case err != nil:
		return 0, err
	}
	if revision, err := resp.ListRevision(); err == nil {
		return revision, nil
	}
	return 0, refusal(resp.StatusCode)
}

// refusal returns the error for an answer that a probe cannot use.
func refusal(code int) error {
	switch code {
	case http.StatusUnauthorized:
		return errUnauthorized
	case http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusBadRequest:
		return errRefused
	default:
		return errInconclusive
	}
}

// beside returns a link that may take the credential, to an apiserver that has come as far as a peer.
func (p prober) beside(other peer) (*upstream.Link, error) {
	if other.link.Probes(p.credential) {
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
	return p.group.tracker.pool.Peers(ctx, p.scope.Probe(p.credential))
}

func (p prober) linksTo(u *upstream.Upstream) (links []*upstream.Link) {
	for _, link := range p.links() {
		if link.Upstream() == u {
			links = append(links, link)
		}
	}
	return links
}

// A glimpse is the first news that a short watch showed. It is zero if there was none.
type glimpse struct {
	event, bookmark consistency.Revision
	expired         bool
}

// glance watches the scope for a second, on a peer, for what follows a revision.
func (p prober) glance(other peer, from consistency.Revision) (glimpse, error) {
	link, err := p.beside(other)
	if err != nil {
		return glimpse{}, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, time.Second+probeTimeout)
	defer cancel()
	spec := Spec{Scope: p.scope, Header: upstream.MetadataOnly(true), Credential: p.credential}
	resp, err := link.Probe(ctx, spec.Request(from, time.Second))
	if err != nil {
		return glimpse{}, err
	}
	return firstNews(resp, position{revision: from})
}

// firstNews reads a watch until it shows something past a position, and closes it.
func firstNews(resp *upstream.Response, at position) (glimpse, error) {
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusGone:
		return glimpse{expired: true}, nil
	default:
		return glimpse{}, refusal(resp.StatusCode)
	}
	for from, events := at.revision, wire.NewEventReader(resp.Body, resp.Encoding()); ; {
		event, err := events.Next()
		if err == nil && event.Type == watch.Error {
			err = failure(resp.Encoding(), event)
		}
		switch {
		case errors.Is(err, io.EOF):
			return glimpse{}, nil
		case expired(err):
			return glimpse{expired: true}, nil
		case err != nil:
			return glimpse{}, err
		case !at.advance(event):
		case at.lost:
			return glimpse{}, errInconclusive
		case event.Type != watch.Bookmark:
			return glimpse{event: at.revision}, nil
		case at.revision > from:
			return glimpse{bookmark: at.revision}, nil
		}
	}
}

// A census sums up a watch cache's content in one scope.
type census struct {
	objects int
	newest  consistency.Revision
}

func (p prober) census(other peer) (census, error) {
	link, err := p.beside(other)
	if err != nil {
		return census{}, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, 2*probeTimeout)
	defer cancel()
	resp, err := link.Probe(ctx, &upstream.Request{
		URL: p.scope.URL(url.Values{"resourceVersion": {"0"}}), Header: upstream.MetadataOnly(false), Credential: p.credential,
	})
	if err != nil {
		return census{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return census{}, refusal(resp.StatusCode)
	}
	var c census
	for list := wire.NewListReader(resp.Body, resp.Encoding()); ; c.objects++ {
		item, err := list.Next()
		if errors.Is(err, io.EOF) {
			return c, nil
		} else if err != nil {
			return census{}, err
		}
		revision, _ := consistency.ParseRevision(item.ResourceVersion)
		c.newest = max(c.newest, revision)
	}
}
