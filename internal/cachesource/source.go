// Package cachesource connects the cache to the cluster: it makes the cache's own reads, and looks up the names in --cache.
//
// The guard admits those reads as it does a client's. So they stop at a fence, avoid poisoned apiservers, and add what
// they see to the ledger.
package cachesource

import (
	"context"
	"errors"
	"net/url"
	"path"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// openTimeout is how long the cache's watchers wait for its feed to open. Then they go on with their own credentials.
const openTimeout = 5 * time.Second

var errNotOpened = errors.New("no apiserver started the watch in time")

// What a client reads from the cache is recorded as committed, so none of it may be lost history.
var errTainted = errors.New("the apiserver that answers may hold a lost history")

// A Source is a cache.Source.
type Source struct {
	Pool  *upstream.Pool
	Feeds *feed.Tracker
	Guard *guard.Guard
	// OnStall is as in feed.Spec.
	OnStall func(feed.Stall)
}

func (s Source) admit(ctx context.Context, verb rules.Verb, key cache.Key, name string) (context.Context, *guard.Admission, error) {
	return s.Guard.Admit(ctx, guard.Request{Verb: verb, Resource: key.Resource, Namespace: key.Namespace, Name: name, Credential: identity.Own()})
}

func (s Source) client(admission *guard.Admission) apiclient.Client {
	return apiclient.Client{Pool: s.Pool, Credential: identity.Own(), UserAgent: "pawl-cache", Vet: admission.Vet}
}

// Get makes a quorum read of a collection or, given a name, of one of its objects.
func (s Source) Get(ctx context.Context, key cache.Key, name, query, accept string) (*cache.Response, error) {
	verb := rules.List
	if name != "" {
		verb = rules.Get
	}
	ctx, admission, err := s.admit(ctx, verb, key, name)
	if err != nil {
		return nil, err
	}
	client := s.client(admission)
	req := client.Request(&url.URL{Path: path.Join(key.Scope().Path(), name), RawQuery: query}, accept)
	if req.Resource = key.Resource.GroupResource(); name == "" && query == "" {
		req.Scout = key.Scope().RevisionList(req.Credential).URL
	}
	resp, err := client.Send(ctx, req)
	if err != nil {
		admission.Close()
		return nil, err
	}
	resp.OnClose(admission.Close)
	var newest consistency.Revision
	return &cache.Response{
		Response: resp,
		Saw: func(item wire.Meta) {
			admission.SawObject(item, rules.Current)
			revision, _ := consistency.ParseRevision(item.ResourceVersion)
			newest = max(newest, revision)
		},
		Listed: func(revision consistency.Revision) error {
			admission.SawRevision(revision, rules.Current)
			// If the cache's feed lacks this object, that gets it moved.
			s.Feeds.Saw(req.Resource, newest)
			if admission.Tainted() {
				return errTainted
			}
			return admission.Confirm(ctx)
		},
	}, nil
}

// Follow delivers a collection's events after a revision, and bookmarks, until it cannot.
func (s Source) Follow(ctx context.Context, key cache.Key, from consistency.Revision, deliver func(wire.Event) error, unread func() bool) error {
	ctx, admission, err := s.admit(ctx, rules.Watch, key, "")
	if err != nil {
		return err
	}
	defer admission.Close()
	req := s.client(admission).Request(nil, key.Encoding.ContentType())
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	slow := time.AfterFunc(openTimeout, func() { cancel(errNotOpened) })
	f, err := s.Feeds.Open(ctx, feed.Spec{Scope: key.Scope(), Header: req.Header, Credential: req.Credential, Vet: req.Vet, Unread: unread, OnStall: s.OnStall}, from)
	slow.Stop()
	if refusal, ok := errors.AsType[*feed.Refusal](err); ok {
		_ = refusal.Body.Close()
		return apierrors.NewGenericServerResponse(refusal.StatusCode, "watch", key.Resource.GroupResource(), "", "", 0, false)
	} else if err != nil {
		return err
	}
	defer f.Close()
	for err == nil {
		err = deliverNext(ctx, f, admission, deliver)
	}
	if apierrors.IsResourceExpired(err) {
		admission.SawTrouble()
	}
	return err
}

// deliverNext delivers one event. Behind a fence it waits, which keeps the cache's copies as they were.
func deliverNext(ctx context.Context, f *feed.Feed, admission *guard.Admission, deliver func(wire.Event) error) error {
	event, err := f.Next()
	if err != nil {
		return err
	}
	if admission.Tainted() {
		return errTainted
	}
	admission.SawEvent(event)
	revision, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
	if err := admission.Deliver(ctx, revision); err != nil {
		return err
	}
	return deliver(event)
}

// Stalled reports whether the guard has found that pawl's own requests get no answer.
func (s Source) Stalled(key cache.Key) bool {
	return s.Guard.PartlyChecked(key.Resource.GroupResource())
}
