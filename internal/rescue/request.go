package rescue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	userAgent  = "pawl-rescue"
	getTimeout = 10 * time.Second
	// listTimeout is above an apiserver's own limit on a request.
	listTimeout = 2 * time.Minute

	acceptWhole        = "application/json"
	acceptMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + acceptWhole
	acceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + acceptWhole
)

// A sender sends a request, over one link or to whichever apiserver answers.
type sender func(context.Context, *upstream.Request) (*upstream.Response, error)

func newRequest(target *url.URL, accept string) *upstream.Request {
	return &upstream.Request{URL: target, Credential: identity.Own(), Header: http.Header{"User-Agent": {userAgent}, "Accept": {accept}}}
}

// A refusal is an answer other than success. Its message is not kept, since a webhook's may quote an object.
type refusal int

func (r refusal) Error() string { return fmt.Sprintf("%d %s", int(r), http.StatusText(int(r))) }

func forbidden(err error) bool {
	return errors.Is(err, refusal(http.StatusForbidden)) || errors.Is(err, refusal(http.StatusUnauthorized))
}

func absent(err error) bool { return errors.Is(err, refusal(http.StatusNotFound)) }

// read gives a successful answer's body to use.
func (send sender) read(ctx context.Context, request *upstream.Request, timeout time.Duration, use func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := send(ctx, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // Closing it unread would cost a reset of the stream.
		return refusal(response.StatusCode)
	}
	body, err := response.Inflate(response.Content())
	if err != nil {
		return err
	}
	return use(body)
}

// get reads a path into a JSON value.
func (send sender) get(ctx context.Context, path, accept string, into any) error {
	return send.read(ctx, newRequest(&url.URL{Path: path}, accept), getTimeout, func(body io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(body, wire.MaxObjectSize))
		if err == nil && json.Unmarshal(data, into) != nil {
			err = wire.ErrMalformed
		}
		return err
	})
}

// list streams a resource from the watch cache, which ignores any limit.
func (send sender) list(ctx context.Context, resource schema.GroupVersionResource, accept string, each func(*wire.ListReader, wire.Item) error) error {
	return send.read(ctx, newRequest(watchCacheURL(resource), accept), listTimeout, func(body io.Reader) error {
		list := wire.NewListReader(body, wire.JSON)
		for {
			item, err := list.Next()
			if err == nil {
				err = each(list, item)
			}
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

// resources returns what an API version serves.
func (send sender) resources(ctx context.Context, version schema.GroupVersion) ([]metav1.APIResource, error) {
	var list metav1.APIResourceList
	err := send.get(ctx, upstream.Scope{Resource: version.WithResource("")}.URL(url.Values{}).Path, acceptWhole, &list)
	return list.APIResources, err
}

func watchCacheURL(resource schema.GroupVersionResource) *url.URL {
	return upstream.Scope{Resource: resource}.URL(url.Values{"resourceVersion": {"0"}})
}

func pathOf(ref ledger.Ref) string {
	return path.Join(upstream.Scope{Resource: resourceOf(ref), Namespace: ref.Namespace}.URL(url.Values{}).Path, ref.Name)
}

func resourceOf(ref ledger.Ref) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: ref.Resource.Group, Version: ref.Version, Resource: ref.Resource.Name}
}

func refOf(resource schema.GroupVersionResource, namespace, name string) ledger.Ref {
	key := ledger.Key{Resource: ledger.Resource{Group: resource.Group, Name: resource.Resource}, Namespace: namespace, Name: name}
	return ledger.Ref{Key: key, Version: resource.Version}
}
