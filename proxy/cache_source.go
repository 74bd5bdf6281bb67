package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// What a client reads from the cache is recorded as committed, so none of it may be lost history.
var errTainted = errors.New("the apiserver that answers may hold a lost history")

// A cacheSource makes the cache's own requests. They pass the guard as a client's do, so they stop
// at a fence, avoid poisoned apiservers, and add what they see to the ledger.
type cacheSource struct{ *Proxy }

func (s cacheSource) admit(ctx context.Context, verb guard.Verb, key cache.Key, name string) (context.Context, *guard.Pass, error) {
	return s.guard.Admit(ctx, guard.Request{Verb: verb, Resource: key.Resource, Namespace: key.Namespace, Name: name, Credential: identity.Own()})
}

func cacheScope(key cache.Key) upstream.Scope {
	return upstream.Scope{Resource: key.Resource, Namespace: key.Namespace}
}

func cacheHeader(accept string) http.Header {
	return http.Header{"Accept": {accept}, "User-Agent": {"pawl-cache"}}
}

func (s cacheSource) Get(ctx context.Context, key cache.Key, name, query, accept string) (*cache.Response, error) {
	verb, req := guard.List, &upstream.Request{
		URL: &url.URL{Path: key.Path(), RawQuery: query}, Header: cacheHeader(accept),
		Credential: identity.Own(), Resource: key.Resource.GroupResource(),
	}
	if name != "" {
		verb, req.URL.Path = guard.Get, req.URL.Path+"/"+name
	} else if query == "" {
		req.Scout = cacheScope(key).Probe(identity.Own()).URL
	}
	ctx, pass, err := s.admit(ctx, verb, key, name)
	if err != nil {
		return nil, err
	}
	req.Vet = pass.Vet
	resp, err := s.upstreams.Read(ctx, req)
	if err != nil {
		pass.Close()
		return nil, err
	}
	resp.OnClose(pass.Close)
	var newest consistency.Revision
	return &cache.Response{
		Response: resp.Response,
		Saw: func(item wire.Meta) {
			pass.SawObject(item, guard.Current)
			revision, _ := consistency.ParseRevision(item.ResourceVersion)
			newest = max(newest, revision)
		},
		Listed: func(revision consistency.Revision) error {
			pass.SawRevision(revision, guard.Current)
			// If the cache's feed lacks this object, that gets it moved.
			s.feeds.Saw(req.Resource, newest)
			if pass.Tainted() {
				return errTainted
			}
			return pass.Confirm(ctx)
		},
	}, nil
}

func (s cacheSource) Follow(ctx context.Context, key cache.Key, from consistency.Revision, deliver func(wire.Event) error) error {
	ctx, pass, err := s.admit(ctx, guard.Watch, key, "")
	if err != nil {
		return err
	}
	defer pass.Close()
	spec := feed.Spec{Scope: cacheScope(key), Header: cacheHeader(key.Encoding.ContentType()), Credential: identity.Own(), Vet: pass.Vet}
	f, err := s.feeds.Open(ctx, spec, from)
	if refusal := (*feed.Refusal)(nil); errors.As(err, &refusal) {
		_ = refusal.Body.Close()
		return apierrors.NewGenericServerResponse(refusal.StatusCode, "watch", key.Resource.GroupResource(), "", "", 0, false)
	} else if err != nil {
		return err
	}
	defer f.Close()
	for err == nil {
		err = passNext(ctx, f, pass, deliver)
	}
	if apierrors.IsResourceExpired(err) {
		pass.SawTrouble()
	}
	return err
}

// passNext delivers one event. Behind a fence it waits, which keeps the cache's copies as they were.
func passNext(ctx context.Context, f *feed.Feed, pass *guard.Pass, deliver func(wire.Event) error) error {
	event, err := f.Next()
	if err != nil {
		return err
	}
	if pass.Tainted() {
		return errTainted
	}
	pass.SawEvent(event)
	revision, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
	if err := pass.Deliver(ctx, revision); err != nil {
		return err
	}
	return deliver(event)
}
