package apiclient

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// A Source is where an apiserver answers a read from. For a list it can also be a revision.
type Source string

// The sources.
const (
	Quorum     Source = ""
	WatchCache Source = "0"
)

func (s Source) query() url.Values {
	switch s {
	case Quorum:
		return url.Values{}
	case WatchCache:
		return url.Values{"resourceVersion": {string(s)}}
	default:
		return url.Values{"resourceVersion": {string(s)}, "resourceVersionMatch": {"Exact"}}
	}
}

// An Answer is what a read showed of one name.
type Answer struct {
	// Sighting is zero if there is no such object.
	consistency.Sighting
	// Listed is a list's revision.
	Listed consistency.Revision
	// Unserved is set for a get of a resource that is not there, which says less than an object that is not there.
	Unserved bool
	Link     *upstream.Link
}

// An Object takes the metadata of any JSON object or list.
type Object struct {
	Metadata struct {
		Name            string `json:"name"`
		UID             string `json:"uid"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

// Sighting has no revision if the object's is not a number.
func (o Object) Sighting() consistency.Sighting {
	revision, _ := consistency.ParseRevision(o.Metadata.ResourceVersion)
	return consistency.Sighting{UID: o.Metadata.UID, Revision: revision}
}

// ObjectURL returns the URL of the object that a scope names or, without a name, of its collection.
func ObjectURL(scope upstream.Scope, from Source) *url.URL {
	target := upstream.Scope{Resource: scope.Resource, Namespace: scope.Namespace}.URL(from.query())
	target.Path = path.Join(target.Path, scope.Name)
	return target
}

// Get gets the metadata of the object that a scope names. That there is none is an answer, and no error.
func (c Client) Get(ctx context.Context, scope upstream.Scope, from Source) (Answer, error) {
	var object Object
	link, err := c.Decode(ctx, c.Request(ObjectURL(scope, from), Metadata), &object)
	switch {
	case errors.Is(err, ErrAbsent), errors.Is(err, ErrUnserved):
		return Answer{Unserved: errors.Is(err, ErrUnserved), Link: link}, nil
	case err == nil && object.Metadata.Name != scope.Name:
		err = fmt.Errorf("%w: a get answers with something else", ErrUnusable)
	}
	return Answer{Sighting: object.Sighting(), Link: link}, err
}

// List lists the object that a scope names or, without a name, as little as shows the collection's revision.
func (c Client) List(ctx context.Context, scope upstream.Scope, from Source) (Answer, error) {
	query := from.query()
	if query.Set("limit", "1"); scope.Name != "" || from == WatchCache { // A watch cache ignores the limit.
		query.Set("fieldSelector", "metadata.name="+fields.EscapeValue(scope.Name))
	}
	var list struct {
		Object
		Items []Object `json:"items"`
	}
	link, err := c.Decode(ctx, c.Request(scope.URL(query), MetadataList), &list)
	answer := Answer{Listed: list.Sighting().Revision, Link: link}
	for _, item := range list.Items {
		if item.Metadata.Name == scope.Name {
			answer.Sighting = item.Sighting()
		}
	}
	return answer, err
}
