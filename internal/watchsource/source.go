// Package watchsource asks apiservers what a client's watch or read selects, so that the two can be compared.
package watchsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Metadata is all that is compared, and even a custom resource's comes as protobuf.
const acceptMetadataList = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + apiclient.MetadataList

var errCacheBehind = errors.New("the apiserver's watch cache differs from storage")

// A Source is a delivery.Source.
type Source struct {
	// Client has the watch's credential, which is lent until Open ends.
	Client apiclient.Client
	Open   context.Context
	Scope  upstream.Scope
	// The selectors are the watch's, as its client wrote them.
	LabelSelector, FieldSelector string
}

// List lists exactly at a revision or, for 0, makes a quorum list.
func (s Source) List(ctx context.Context, part delivery.Part, at consistency.Revision, enough func(consistency.Revision) bool) (delivery.Listing, error) {
	ctx, done := s.whileOpen(ctx)
	defer done()
	scope, query := s.narrow(part)
	if at != 0 {
		query.Set("resourceVersion", at.String())
		query.Set("resourceVersionMatch", "Exact")
	}
	listed, _, err := s.list(ctx, scope, query, enough)
	// Kubernetes 1.18 ignores the match rule, and an aggregated API may refuse it.
	if at != 0 && (err == nil && listed.Revision != at || apiclient.Expired(err) || errors.Is(err, delivery.ErrCannotList)) {
		return delivery.Listing{}, delivery.ErrNoHistory
	}
	return listed, err
}

// Quiet watches for a second on an apiserver whose watch cache holds what storage does.
func (s Source) Quiet(ctx context.Context, part delivery.Part, after, upTo consistency.Revision) (bool, error) {
	ctx, done := s.whileOpen(ctx)
	defer done()
	scope, query := s.narrow(part)
	stored, link, err := s.list(ctx, scope, query, nil)
	if err != nil {
		return false, err
	}
	s.Client.Link = link
	query.Set("resourceVersion", "0")
	if cached, _, err := s.list(ctx, scope, query, nil); err != nil || cached.Objects != stored.Objects || cached.Newest != stored.Newest {
		return false, cmp.Or(err, errCacheBehind)
	}
	first, _, err := s.firstEvent(ctx, scope, query, after)
	return err == nil && (first == 0 || first > upTo), err
}

// firstEvent watches for a second. The revision is 0 if there was no event.
func (s Source) firstEvent(ctx context.Context, scope upstream.Scope, query url.Values, after consistency.Revision) (consistency.Revision, delivery.Part, error) {
	spec := feed.Spec{Scope: scope, Query: query, Header: http.Header{"Accept": {apiclient.Metadata}}, Credential: s.Client.Credential}
	resp, err := s.Client.Send(ctx, spec.Request(after, time.Second))
	if err != nil {
		return 0, delivery.Part{}, explain(err)
	}
	defer resp.Body.Close()
	for events := apiclient.EventsOf(resp); ; {
		switch event, err := events.Next(); {
		case errors.Is(err, io.EOF):
			return 0, delivery.Part{}, nil
		case apiclient.Expired(err):
			return 0, delivery.Part{}, delivery.ErrCannotList
		case err != nil:
			return 0, delivery.Part{}, err
		case event.Type != watch.Bookmark:
			revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
			if !ordered {
				err = delivery.ErrCannotList
			}
			return revision, delivery.Part{Namespace: event.Meta.Namespace, Name: event.Meta.Name}, err
		}
	}
}

func (s Source) whileOpen(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.Open, func() { cancel(delivery.ErrEnded) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// narrow returns what the watch selects in a part.
func (s Source) narrow(part delivery.Part) (upstream.Scope, url.Values) {
	scope, query, terms := s.Scope, url.Values{}, []string{s.FieldSelector}
	scope.Namespace = cmp.Or(scope.Namespace, part.Namespace)
	if name := cmp.Or(scope.Name, part.Name); name != "" {
		terms = append(terms, fields.OneTermEqualSelector("metadata.name", name).String())
	}
	if selector := strings.Trim(strings.Join(terms, ","), ","); selector != "" {
		query.Set("fieldSelector", selector)
	}
	if s.LabelSelector != "" {
		query.Set("labelSelector", s.LabelSelector)
	}
	return scope, query
}

func (s Source) list(ctx context.Context, scope upstream.Scope, query url.Values, enough func(consistency.Revision) bool) (delivery.Listing, *upstream.Link, error) {
	req := s.Client.Request(scope.URL(query), acceptMetadataList)
	req.Resource, req.Scout = scope.Resource.GroupResource(), scope.RevisionList(req.Credential).URL
	resp, err := s.Client.Send(ctx, req)
	if err != nil {
		return delivery.Listing{}, nil, explain(err)
	}
	defer resp.Body.Close()
	listed, err := summarize(wire.NewListReader(resp.Content(), resp.Encoding()), enough)
	return listed, resp.Link, err
}

func summarize(list *wire.ListReader, enough func(consistency.Revision) bool) (listed delivery.Listing, _ error) {
	for {
		item, err := list.Next()
		listed.Revision, _ = consistency.ParseRevision(list.Head().ResourceVersion)
		switch {
		case listed.Revision != 0 && enough != nil && enough(listed.Revision):
			return delivery.Listing{Revision: listed.Revision}, nil
		case errors.Is(err, io.EOF) && listed.Revision == 0:
			return listed, delivery.ErrCannotList
		case errors.Is(err, io.EOF):
			return listed, nil
		case err != nil:
			return listed, err
		}
		listed.Objects++
		if revision, _ := consistency.ParseRevision(item.ResourceVersion); revision > listed.Newest {
			listed.Newest, listed.Latest = revision, delivery.Part{Namespace: item.Namespace, Name: item.Name}
		}
	}
}

// explain marks the refusals that asking again will not change.
func explain(err error) error {
	if code := apiclient.CodeOf(err); code/100 == 4 && code != http.StatusTooManyRequests && code != http.StatusGone {
		return fmt.Errorf("%w: %w", delivery.ErrCannotList, err)
	}
	return err
}
