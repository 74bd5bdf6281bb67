package cache

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/apiclient"
)

var (
	definitions = Key{Resource: schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}}
	apiServices = Key{Resource: schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}}
)

// A definition is what the cache needs of a CustomResourceDefinition.
type definition struct {
	Metadata struct {
		UID        string `json:"uid"`
		Generation int64  `json:"generation"`
	} `json:"metadata"`
	Spec struct {
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
	} `json:"spec"`
}

// loadDefinition fails unless the collection is a custom resource that kube-apiserver itself serves.
func (c *Collection) loadDefinition(ctx context.Context) (*definition, error) {
	if err := c.checkLocal(ctx); err != nil {
		return nil, err
	}
	var d definition
	return &d, c.getJSON(ctx, definitions, c.key.Resource.GroupResource().String(), apiclient.Whole, &d)
}

func (c *Collection) checkLocal(ctx context.Context) error {
	var apiService struct {
		Spec struct {
			Service *struct{} `json:"service"`
		} `json:"spec"`
	}
	err := c.getJSON(ctx, apiServices, c.key.Resource.Version+"."+c.key.Resource.Group, apiclient.Whole, &apiService)
	if err == nil && apiService.Spec.Service != nil {
		return errAggregated
	}
	return err
}

// checkDefinition is part of every proof of a custom resource, because a new default or a pruned
// field changes what objects read as, with no event and no new revision.
func (c *Collection) checkDefinition(ctx context.Context, known *definition) error {
	var d definition
	err := c.getJSON(ctx, definitions, c.key.Resource.GroupResource().String(), apiclient.Metadata, &d)
	if apiclient.CodeOf(err) == http.StatusNotFound || err == nil && d.Metadata != known.Metadata {
		return errRedefined
	}
	return err
}
