package handler

import (
	"context"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// discoveryTimeout is how long a watch waits to learn its kind. Then the guess must do.
const discoveryTimeout = 5 * time.Second

// bookmarkType returns the type of the bookmark that ends a watch's opening events, once its list has been read.
//
// An empty list states only its own kind, which a CustomResourceDefinition may choose freely. Discovery has the items'.
func (x *exchange) bookmarkType(list *wire.ListReader) wire.Type {
	format := list.Format()
	if !format.Custom || list.Head().Item.Kind != "" || !x.options.AllowWatchBookmarks {
		return format.Item
	}
	if plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: format.Item.Kind}); plural.Resource == x.resource.Resource {
		return format.Item
	}
	ctx, cancel := context.WithTimeout(x.ctx, discoveryTimeout)
	defer cancel()
	var served metav1.APIResourceList
	client := apiclient.Client{Pool: x.h.Upstreams, Credential: x.caller.Credential}
	_, _ = client.Decode(ctx, client.Request(&url.URL{Path: upstream.GroupPath(x.scope().Resource)}, apiclient.Whole), &served) // It stays empty.
	if i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == x.resource.Resource }); i >= 0 {
		format.Item.Kind = served.APIResources[i].Kind
	}
	return format.Item
}
