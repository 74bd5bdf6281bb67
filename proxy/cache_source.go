package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A cacheSource makes the cache's own requests.
type cacheSource struct{ *Proxy }

func builtInGroup(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == "apiextensions.k8s.io" || group == "apiregistration.k8s.io"
}

func cacheHeader(accept string) http.Header {
	return http.Header{"Accept": {accept}, "User-Agent": {"pawl-cache"}}
}

func (s cacheSource) Get(ctx context.Context, key cache.Key, name, query, accept string) (*cache.Response, error) {
	resource := key.Resource.GroupResource()
	req := &upstream.Request{
		URL: &url.URL{Path: key.Path(), RawQuery: query}, Header: cacheHeader(accept), Credential: identity.Own(), Resource: resource,
	}
	if name != "" {
		req.URL.Path += "/" + name
	} else if query == "" {
		req.Scout = upstream.Scope{Resource: key.Resource, Namespace: key.Namespace}.Probe(identity.Own()).URL
	}
	resp, err := s.upstreams.Read(ctx, req)
	if err != nil {
		return nil, err
	}
	var newest consistency.Revision
	return &cache.Response{
		Response: resp.Response,
		Saw: func(item wire.Meta) {
			revision, _ := consistency.ParseRevision(item.ResourceVersion)
			newest = max(newest, revision)
		},
		Listed: func(consistency.Revision) error {
			s.feeds.Saw(resource, newest)
			return nil
		},
	}, nil
}

func (s cacheSource) Follow(ctx context.Context, key cache.Key, from consistency.Revision, deliver func(wire.Event) error) error {
	f, err := s.feeds.Open(ctx, feed.Spec{
		Scope:  upstream.Scope{Resource: key.Resource, Namespace: key.Namespace},
		Header: cacheHeader(key.Encoding.ContentType()), Credential: identity.Own(),
	}, from)
	if refusal := (*feed.Refusal)(nil); errors.As(err, &refusal) {
		_ = refusal.Body.Close()
		return apierrors.NewGenericServerResponse(refusal.StatusCode, "watch", key.Resource.GroupResource(), "", "", 0, false)
	} else if err != nil {
		return err
	}
	defer f.Close()
	for {
		event, err := f.Next()
		if err == nil {
			err = deliver(event)
		}
		if err != nil {
			return err
		}
	}
}
