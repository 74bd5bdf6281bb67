package cache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxStatusSize bounds what is read of a refusal.
const maxStatusSize = 64 << 10

// get returns a response with status 200, or an error that apierrors can classify.
func (c *Collection) get(ctx context.Context, key Key, name, query, accept string) (*Response, error) {
	response, err := c.cache.config.Source.Get(ctx, key, name, query, accept)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	status, err := wire.DecodeStatus(wire.EncodingOf(response.Header.Get("Content-Type")), body)
	if err != nil {
		status = &metav1.Status{Code: int32(response.StatusCode), Message: response.Status}
	}
	return nil, &apierrors.StatusError{ErrStatus: *status}
}

// getJSON decodes one object.
func (c *Collection) getJSON(ctx context.Context, key Key, name, accept string, into any) error {
	response, err := c.get(ctx, key, name, "", accept)
	if err != nil {
		return explain(err, "get", key)
	}
	defer response.Body.Close()
	return json.NewDecoder(io.LimitReader(response.Body, wire.MaxObjectSize)).Decode(into)
}

// explain turns a refusal into an error that names the missing permission.
func explain(err error, verb string, key Key) error {
	if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
		return err
	}
	scope := "cluster-wide"
	if key.Namespace != "" {
		scope = "in namespace " + key.Namespace
	}
	return forbiddenError{permission: fmt.Sprintf("%s on %s %s", verb, key.Resource.GroupResource(), scope)}
}

// A listing is a completed quorum list of the collection.
type listing struct {
	revision consistency.Revision
	format   wire.Format
	warnings []string
}

// list makes a quorum list and passes each item to each. It fails if storage is behind the cache.
func (c *Collection) list(ctx context.Context, query, accept string, each func(wire.Item) error) (listing, error) {
	shown := c.snapshot.Load()
	response, err := c.get(ctx, c.key, "", query, accept)
	if err != nil {
		return listing{}, explain(err, "list", c.key)
	}
	defer response.Body.Close()
	items := wire.NewListReader(response.Body, wire.EncodingOf(response.Header.Get("Content-Type")))
	for err == nil {
		var item wire.Item
		if item, err = items.Next(); err == nil {
			response.Saw(item.Meta)
			err = each(item)
		}
	}
	if !errors.Is(err, io.EOF) {
		return listing{}, err
	}
	revision, ordered := consistency.ParseRevision(items.Head().ResourceVersion)
	if !ordered || revision == 0 {
		return listing{}, errUnordered
	}
	err = response.Listed(revision)
	if shown != nil && revision < shown.revision {
		return listing{}, fmt.Errorf("%w: at revision %d, not %d", errWentBack, revision, shown.revision)
	}
	return listing{revision: revision, format: items.Format(), warnings: response.Header.Values("Warning")}, err
}

// follow applies the collection's feed, and returns why it ended.
func (c *Collection) follow(ctx context.Context, from consistency.Revision) error {
	err := c.cache.config.Source.Follow(ctx, c.key, from, c.apply)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		// What no apiserver can give the cache, none can give its watchers.
		return fmt.Errorf("%w: %w", ErrExpired, err)
	}
	return fmt.Errorf("its feed ended: %w", explain(err, "watch", c.key))
}
