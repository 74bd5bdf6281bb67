package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// probeTimeout covers a list on an apiserver whose watch cache lags, which takes 3 s.
	probeTimeout = 5 * time.Second
	userAgent    = "pawl-guard"

	acceptWhole        = "application/json"
	acceptMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + acceptWhole
	acceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + acceptWhole
)

// Answers that are not what a probe asked for, and yet are answers.
var (
	errRefused  = errors.New("no credential at hand may read it")
	errAbsent   = errors.New("the object does not exist")
	errUnserved = errors.New("the resource is not served")
	errBroken   = errors.New("the resource is broken")
)

// A line is a way to send probes: one credential, over one link or, if that is nil, wherever the pool finds an answer.
type line struct {
	pool       *upstream.Pool
	credential identity.Credential
	// namespace is where the credential may list, if it is borrowed.
	namespace *string
	link      *upstream.Link
	// screen, if set, may refuse a link, for a get or for a read that may come from a watch cache.
	screen func(ctx context.Context, link *upstream.Link, cached bool) error
}

// A reply is what a probe showed.
type reply struct {
	consistency.Sighting
	// listed is a list's revision.
	listed consistency.Revision
	// unserved is set for a get of a resource that is not there, which says less than an object that is not there.
	unserved bool
	link     *upstream.Link
}

// objectMeta must be decoded with regard to case: a custom resource may have a field of its own called "Metadata".
type objectMeta struct {
	Metadata struct {
		Name            string `json:"name"`
		UID             string `json:"uid"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

func (o objectMeta) sighting() consistency.Sighting {
	revision, _ := consistency.ParseRevision(o.Metadata.ResourceVersion)
	return consistency.Sighting{UID: o.Metadata.UID, Revision: revision}
}

// A depth is where a read is answered.
type depth bool

const (
	quorum    depth = false
	fromCache depth = true
)

func (d depth) query() url.Values {
	if d == fromCache {
		return url.Values{"resourceVersion": {"0"}}
	}
	return url.Values{}
}

func (l line) get(ctx context.Context, ref ledger.Ref, at depth) (reply, error) {
	var object objectMeta
	link, err := l.fetch(ctx, objectURL(ref, at.query()), acceptMetadata, l.vet(false), &object)
	switch {
	case errors.Is(err, errAbsent), errors.Is(err, errUnserved):
		return reply{unserved: errors.Is(err, errUnserved), link: link}, nil
	case err == nil && object.Metadata.Name != ref.Name:
		err = fmt.Errorf("%w: a get answers with something else", errBroken)
	}
	return reply{Sighting: object.sighting(), link: link}, err
}

// list lists the object that ref names or, without a name, one item of the collection.
func (l line) list(ctx context.Context, ref ledger.Ref, at depth) (reply, error) {
	query, name := at.query(), ref.Name
	query.Set("limit", "1")
	if name == "" && l.namespace != nil {
		ref.Namespace = *l.namespace
	}
	if name != "" || at == fromCache { // A watch cache ignores the limit.
		query.Set("fieldSelector", "metadata.name="+fields.EscapeValue(name))
	}
	ref.Name = ""
	var list struct {
		objectMeta
		Items []objectMeta `json:"items"`
	}
	link, err := l.fetch(ctx, objectURL(ref, query), acceptMetadataList, l.vet(true), &list)
	answer := reply{listed: list.sighting().Revision, link: link}
	for _, item := range list.Items {
		if item.Metadata.Name == name {
			answer.Sighting = item.sighting()
		}
	}
	return answer, err
}

func (l line) vet(cached bool) func(context.Context, *upstream.Link) error {
	if l.screen == nil {
		return nil
	}
	return func(ctx context.Context, link *upstream.Link) error { return l.screen(ctx, link, cached) }
}

// fetch reads a URL into a JSON value, and returns the link that answered.
func (l line) fetch(
	ctx context.Context, target *url.URL, accept string, vet func(context.Context, *upstream.Link) error, into any,
) (*upstream.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request := newRequest(l.credential)
	request.URL, request.Vet = target, vet
	request.Header.Set("Accept", accept)
	response, err := l.send(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Link, decode(response, into)
}

func (l line) send(ctx context.Context, request *upstream.Request) (*upstream.Response, error) {
	if l.link == nil {
		return l.pool.Read(ctx, request)
	}
	if request.Vet != nil {
		if err := request.Vet(ctx, l.link); err != nil {
			return nil, err
		}
	}
	return l.link.Probe(ctx, request)
}

func newRequest(credential identity.Credential) *upstream.Request {
	return &upstream.Request{Credential: credential, Header: http.Header{"User-Agent": {userAgent}}, Urgent: true}
}

// A statusError is an apiserver's answer other than success.
type statusError struct {
	code    int
	message string
	link    *upstream.Link
	kind    error // one of the answers above, or nil
}

func (e *statusError) Error() string { return fmt.Sprintf("%d %s", e.code, e.message) }
func (e *statusError) Unwrap() error { return e.kind }

func decode(response *upstream.Response, into any) error {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, wire.MaxObjectSize))
	if err != nil {
		return err
	}
	if response.StatusCode/100 == 2 {
		if err := json.Unmarshal(body, into); err != nil {
			return fmt.Errorf("%w: %w", errBroken, err)
		}
		return nil
	}
	var status metav1.Status
	_ = json.Unmarshal(body, &status) // An unknown path is answered in plain text.
	return &statusError{code: response.StatusCode, message: status.Message, link: response.Link, kind: classify(response.StatusCode, status)}
}

func classify(code int, status metav1.Status) error {
	switch code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return errRefused
	case http.StatusNotFound:
		if status.Details != nil && status.Details.Name != "" {
			return errAbsent
		}
		return errUnserved
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusUnprocessableEntity:
		return errBroken
	case http.StatusInternalServerError:
		// A conversion webhook or a key service fails for one resource, and etcd for all.
		if !strings.Contains(status.Message, "etcdserver") && !strings.Contains(status.Message, "rpc error") {
			return errBroken
		}
	}
	return nil
}

func objectURL(ref ledger.Ref, query url.Values) *url.URL {
	target := upstream.Scope{Resource: groupResource(ref.Resource).WithVersion(ref.Version), Namespace: ref.Namespace}.URL(query)
	target.Path = path.Join(target.Path, ref.Name)
	return target
}
