package upstream

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"

	"github.com/klauspost/compress/gzip"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A Scope is the part of a resource that a request names. RBAC grants rights
// by scope, so whoever may list one with selectors may list it without.
type Scope struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for all namespaces, and for a resource that has none.
	Namespace string
	// Name, if set, narrows the scope to one object.
	Name string
}

// Covers reports whether a scope has every object of another, of the same resource.
func (s Scope) Covers(other Scope) bool {
	return (s.Namespace == "" || s.Namespace == other.Namespace) && (s.Name == "" || s.Name == other.Name)
}

// GroupPath returns the URL path of a resource's API group and version.
func GroupPath(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/api/" + resource.Version
	}
	return "/apis/" + resource.Group + "/" + resource.Version
}

// Path returns the URL path of the scope's collection.
func (s Scope) Path() string {
	if s.Namespace == "" {
		return GroupPath(s.Resource) + "/" + s.Resource.Resource
	}
	return GroupPath(s.Resource) + "/namespaces/" + s.Namespace + "/" + s.Resource.Resource
}

// URL returns the URL of a list or watch of the scope. It may change query.
func (s Scope) URL(query url.Values) *url.URL {
	if s.Name != "" && query.Get("fieldSelector") == "" {
		query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", s.Name).String())
	}
	return &url.URL{Path: path.Clean(s.Path()), RawQuery: query.Encode()}
}

// AcceptMetadataList asks for a JSON list without the objects' content, where the apiserver can leave it out.
const AcceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

// RevisionList returns the cheapest quorum list of the scope. Its revision is the store's.
func (s Scope) RevisionList(credential identity.Credential) *Request {
	return &Request{
		URL: s.URL(url.Values{"limit": {"1"}}), Header: http.Header{"Accept": {AcceptMetadataList}}, Peek: wire.MaxObjectSize,
		Credential: credential, Resource: s.Resource.GroupResource(),
	}
}

var errNoRevision = errors.New("the answer has no revision")

// Encoding returns the encoding of the answer.
func (r *Response) Encoding() wire.Encoding {
	return wire.EncodingOf(r.Header.Get("Content-Type"))
}

// ListRevision returns the revision of a list, if its Head states one.
func (r *Response) ListRevision() (consistency.Revision, error) {
	head, err := r.Inflate(bytes.NewReader(r.Head))
	if err != nil || r.StatusCode != http.StatusOK {
		return 0, errNoRevision
	}
	list := wire.NewListReader(head, r.Encoding())
	for err == nil && list.Head().ResourceVersion == "" {
		_, err = list.Next()
	}
	revision, ok := consistency.ParseRevision(list.Head().ResourceVersion)
	if !ok {
		return 0, errNoRevision
	}
	return revision, nil
}

// Readable reports whether pawl can read the answer's body.
func (r *Response) Readable() bool {
	compression := r.Header.Get("Content-Encoding")
	return r.Encoding() != wire.Unknown && (compression == "" || compression == "gzip")
}

// Inflate undoes the answer's compression, if any, on a reader of its body.
func (r *Response) Inflate(body io.Reader) (io.Reader, error) {
	if r.Header.Get("Content-Encoding") != "gzip" {
		return body, nil
	}
	return gzip.NewReader(body)
}

// Content returns a reader of the whole body, Head included, as it was sent.
func (r *Response) Content() io.Reader {
	return io.MultiReader(bytes.NewReader(r.Head), r.Body)
}
