package cluster

import (
	"context"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CRD defines a namespaced kind at version v1 that has a status subresource and keeps any fields. Its plural adds an "s".
func CRD(group, kind string) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}
}

// CRDs is a client for definitions, on a new connection.
func (e Endpoint) CRDs(as Credential) apiextensions.CustomResourceDefinitionInterface {
	return apiextensions.NewForConfigOrDie(e.Config(as)).CustomResourceDefinitions()
}

// InstallCRD creates a definition, and returns its first version once every running apiserver has a watch cache for it.
// For the next 5 s an apiserver delays each create of the new kind by 2 s.
func (c *Cluster) InstallCRD(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) (schema.GroupVersionResource, error) {
	resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Resource: crd.Spec.Names.Plural}
	server, err := c.anyRunning()
	if err != nil {
		return resource, err
	}
	if _, err := server.CRDs(Admin).Create(ctx, crd, metav1.CreateOptions{}); err != nil {
		return resource, err
	}
	return resource, c.awaitAll(ctx, func(ctx context.Context, s *APIServer) error {
		return s.admin.RESTClient().Get().AbsPath("/apis", resource.Group, resource.Version, resource.Resource).
			Param("resourceVersion", "0").MaxRetries(0).Do(ctx).Error()
	})
}
