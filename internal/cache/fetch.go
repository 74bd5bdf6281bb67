package cache

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// getJSON decodes one object.
func (c *Collection) getJSON(ctx context.Context, key Key, name, accept string, into any) error {
	response, err := c.ask(ctx, key, name, "", accept)
	if err != nil {
		return explain(err, "get", key)
	}
	return apiclient.DecodeAnswer(response.Response, into)
}

// explain turns a refusal into an error that names the missing permission.
func explain(err error, verb string, key Key) error {
	if !errors.Is(err, apiclient.ErrRefused) && !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
		return err
	}
	where := "cluster-wide"
	if key.Namespace != "" {
		where = "in namespace " + key.Namespace
	}
	return forbiddenError{permission: fmt.Sprintf("%s on %s %s", verb, key.Resource.GroupResource(), where)}
}

// A listing is a completed quorum list of the collection.
type listing struct {
	revision consistency.Revision
	format   wire.Format
	warnings []string
}

// list makes a quorum list and passes each item to each. It fails if storage is below a revision that the cache has had.
func (c *Collection) list(ctx context.Context, least consistency.Revision, query, accept string, each func(wire.Item) error) (listing, error) {
	response, err := c.ask(ctx, c.key, "", query, accept)
	if err != nil {
		return listing{}, explain(err, "list", c.key)
	}
	defer response.Body.Close()
	items, err := apiclient.EachItem(response.Response, func(item wire.Item) error {
		response.Saw(item.Meta)
		return each(item)
	})
	if err != nil {
		return listing{}, err
	}
	revision, ordered := consistency.ParseRevision(items.Head().ResourceVersion)
	if !ordered || revision == 0 {
		return listing{}, errUnordered
	}
	err = c.orStall(ctx, nil, func() error { return response.Listed(revision) })
	if revision < least {
		return listing{}, wentBackError{listed: revision, cached: least, mayBeLate: err == nil}
	}
	return listing{revision: revision, format: items.Format(), warnings: response.Header.Values("Warning")}, err
}

// follow applies the collection's feed, and returns why it ended.
func (c *Collection) follow(ctx context.Context, from consistency.Revision) error {
	err := c.cache.config.Source.Follow(ctx, c.key, from, c.apply, c.resting)
	if apiclient.Expired(err) {
		// What no apiserver can give the cache, none can give its watchers.
		return fmt.Errorf("%w: %w", ErrExpired, err)
	}
	return fmt.Errorf("its feed ended: %w", explain(err, "watch", c.key))
}
