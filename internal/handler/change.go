package handler

import (
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// changeOf returns what a watch can show of a committed write, or nil if there is nothing that pawl could wait for.
func (x *exchange) changeOf(body []byte, resp *upstream.Response, taught fact) *delivery.Change {
	scope := x.scope()
	unknown := &delivery.Change{Part: delivery.Part{Namespace: scope.Namespace, Name: scope.Name}}
	switch {
	case x.resource == bindings:
		unknown.Name = x.sentObject(body).Name
		return unknown
	case x.info.Verb == "deletecollection", x.evicts(), x.resource == pods && x.info.Subresource == "binding":
		return unknown
	case !objectSubresources.Has(x.info.Subresource):
		return nil
	case taught.kind == objectWritten && x.r.Method == http.MethodPut && x.sentObject(body).ResourceVersion == taught.object.ResourceVersion:
		return nil // It changed nothing.
	case taught.kind == objectWritten && x.r.Method == http.MethodPost:
		return x.written(delivery.Created, taught.object, x.metadataOf(resp))
	case taught.kind == objectWritten:
		return x.written(delivery.Updated, taught.object, x.metadataOf(resp))
	case scope.Name == "":
		return nil
	}
	return x.deletion(resp, unknown)
}

// deletion reads the answer to a delete, or to an update of an object that is being deleted. It is a Status, or the
// object as it was last stored.
func (x *exchange) deletion(resp *upstream.Response, unknown *delivery.Change) *delivery.Change {
	metadata := x.metadataOf(resp)
	kind, object, err := wire.Inspect(resp.Encoding(), objectOf(resp))
	if err == nil && kind.Kind == "Status" {
		if status, err := wire.DecodeStatus(resp.Encoding(), objectOf(resp)); err == nil && status.Details != nil && status.Details.UID != "" {
			return &delivery.Change{Kind: delivery.Deleted, Part: unknown.Part, UID: string(status.Details.UID)}
		}
	}
	_, ordered := consistency.ParseRevision(object.ResourceVersion)
	switch m := metadata(); {
	case m == nil, !ordered, object.Name != unknown.Name, x.resource == namespaces: // A namespace has further finalizers in its spec.
		return unknown
	case object.Deleting && (len(m.Finalizers) > 0 || ptr.Deref(m.DeletionGracePeriodSeconds, 0) > 0):
		return x.written(delivery.Updated, object, metadata)
	}
	gone := x.written(delivery.Deleted, object, metadata)
	gone.Revision = 0
	return gone
}

func (x *exchange) written(kind delivery.Kind, object wire.Meta, metadata func() *metav1.ObjectMeta) *delivery.Change {
	revision, _ := consistency.ParseRevision(object.ResourceVersion)
	if object.Name == "" { // A Table may leave its object out.
		object.Namespace, object.Name = x.scope().Namespace, x.info.Name
	}
	return &delivery.Change{
		Kind: kind, Part: delivery.Part{Namespace: object.Namespace, Name: object.Name}, UID: object.UID, Revision: revision,
		Labels: func() (labels.Set, bool) {
			if m := metadata(); m != nil {
				return m.Labels, true
			}
			return nil, false
		},
	}
}

// metadataOf decodes the written object's whole metadata when it is first needed. That is nil for a Scale or a Table.
func (x *exchange) metadataOf(resp *upstream.Response) func() *metav1.ObjectMeta {
	scale := x.info.Subresource == "scale"
	return sync.OnceValue(func() *metav1.ObjectMeta {
		var object metav1.PartialObjectMetadata
		if scale || runtime.DecodeInto(decoder, objectOf(resp), &object) != nil || object.Name == "" {
			return nil
		}
		return &object.ObjectMeta
	})
}

// sentObject returns the metadata in a request's body, if pawl can read it.
func (x *exchange) sentObject(body []byte) wire.Meta {
	_, sent, _ := wire.Inspect(wire.EncodingOf(x.r.Header.Get("Content-Type")), body)
	return sent
}
