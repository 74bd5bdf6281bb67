package feed

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	probeTimeout = 1500 * time.Millisecond
	// probeName is an object that need not exist: asking for it costs one lookup, in a watch cache or in etcd.
	probeName = "pawl-lag-probe"
)

// errRefused reports that a feed's credential may watch but not list.
var errRefused = errors.New("the probe was refused")

// probed is what probes have learned about a feed. The feed's lock guards it.
type probed struct {
	// clear is a revision up to which the feed's link was found to miss nothing.
	clear consistency.Revision
	// unnamespaced and refused say how the feed's scope can be probed.
	unnamespaced, refused bool

	// bookmark came with no event before it, on a side watch from bookmarkAfter.
	bookmark, bookmarkAfter consistency.Revision
	// wanted is where a new upstream's history may start, and tries how often a bookmark there may still be sought.
	wanted consistency.Revision
	tries  int

	rechecking bool
	rechecked  time.Time
}

// cacheRevision returns how far the watch cache behind a link has come, asking with the feed's credential.
func (f *Feed) cacheRevision(ctx context.Context, link *upstream.Link) (consistency.Revision, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	f.mu.Lock()
	unnamespaced := f.probed.unnamespaced
	f.mu.Unlock()

	scope := f.spec.Scope
	scope.Name = cmp.Or(scope.Name, probeName)
	// Without a namespace, a name is looked for among all the objects.
	guessed := scope.Namespace == "" && !unnamespaced
	if guessed {
		scope.Namespace = "default"
	}
	req := scope.Probe(f.spec.Credential)
	req.URL = scope.URL(url.Values{"resourceVersion": {"0"}})
	resp, err := link.Do(ctx, req)
	if err != nil {
		return 0, err
	}
	_ = resp.Body.Close()

	switch code := resp.StatusCode; {
	case code == http.StatusNotFound && guessed:
		f.update(func(p *probed) { p.unnamespaced = true })
		return f.cacheRevision(ctx, link)
	case code == http.StatusForbidden, code == http.StatusMethodNotAllowed, code == http.StatusBadRequest:
		return 0, errRefused
	default:
		return resp.ListRevision()
	}
}

func (f *Feed) update(change func(*probed)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.probed)
}

// A glimpse is the first thing that a short watch showed. It is zero if that showed nothing.
type glimpse struct {
	event, bookmark consistency.Revision
	expired         bool
}

// glance opens a short watch beside a feed's own.
func glance(ctx context.Context, link *upstream.Link, spec Spec, from consistency.Revision, timeout time.Duration) (glimpse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout+probeTimeout)
	defer cancel()
	spec.Header = upstream.MetadataOnly(true)
	resp, err := link.Do(ctx, spec.Request(from, timeout))
	if err != nil {
		return glimpse{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return glimpse{}, &Refusal{resp}
	}
	for events := wire.NewEventReader(resp.Body, resp.Encoding()); ; {
		event, err := events.Next()
		revision, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
		switch {
		case errors.Is(err, io.EOF):
			return glimpse{}, nil
		case err != nil:
			return glimpse{}, err
		case event.Type == watch.Error:
			err := failure(resp.Encoding(), event)
			if expired(err) {
				return glimpse{expired: true}, nil
			}
			return glimpse{}, err
		case event.Type != watch.Bookmark:
			return glimpse{event: revision}, nil
		case revision > from:
			return glimpse{bookmark: revision}, nil
		}
	}
}

// A census sums up a watch cache's content in one scope.
type census struct {
	objects int
	newest  consistency.Revision
}

func takeCensus(ctx context.Context, link *upstream.Link, spec Spec) (census, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	resp, err := link.Do(ctx, &upstream.Request{
		URL: spec.Scope.URL(url.Values{"resourceVersion": {"0"}}), Header: upstream.MetadataOnly(false), Credential: spec.Credential,
	})
	if err != nil {
		return census{}, err
	}
	defer resp.Body.Close()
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
