package main

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// A Widget has nothing but metadata.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy()} }

// A WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	list := &WidgetList{l.TypeMeta, *l.DeepCopy(), slices.Clone(l.Items)}
	for i := range list.Items {
		list.Items[i].ObjectMeta = *l.Items[i].DeepCopy()
	}
	return list
}

func newScheme(version schema.GroupVersion) *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	scheme.AddKnownTypes(schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
	core := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, core)
	scheme.AddUnversionedTypes(core, &metav1.Status{}, &metav1.APIVersions{}, &metav1.APIGroupList{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	return scheme
}

// definitions is the least OpenAPI that the server library accepts.
func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	anything := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	anything.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	return map[string]common.OpenAPIDefinition{util.GetCanonicalTypeName(&Widget{}): {Schema: anything}}
}

// newStore keeps widgets in etcd. With opaque set, its answers have revisions that are not numbers.
func newStore(group string, scheme *runtime.Scheme, options generic.RESTOptionsGetter, opaque bool) (*registry.Store, error) {
	resource := schema.GroupResource{Group: group, Resource: "widgets"}
	rules := acceptAll{scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &Widget{} },
		NewListFunc:               func() runtime.Object { return &WidgetList{} },
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: schema.GroupResource{Group: group, Resource: "widget"},
		CreateStrategy:            rules, UpdateStrategy: rules, DeleteStrategy: rules,
		TableConvertor: rest.NewDefaultTableConvertor(resource),
	}
	if opaque {
		store.Decorator = func(object runtime.Object) {
			if common, err := meta.CommonAccessor(object); err == nil {
				common.SetResourceVersion("opaque-" + common.GetResourceVersion())
			}
		}
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options})
}

// A fallbackStore shows the widgets of a global namespace to gets in every other.
type fallbackStore struct {
	*registry.Store
	global string
}

// Get implements rest.Getter.
func (s fallbackStore) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	object, err := s.Store.Get(ctx, name, options)
	if !apierrors.IsNotFound(err) {
		return object, err
	}
	object, err = s.Store.Get(request.WithNamespace(ctx, s.global), name, options)
	if shared, ok := object.(*Widget); ok {
		shared.Namespace = request.NamespaceValue(ctx)
	}
	return object, err
}

type acceptAll struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (acceptAll) NamespaceScoped() bool                                                 { return true }
func (acceptAll) AllowCreateOnUpdate(context.Context) bool                              { return false }
func (acceptAll) AllowUnconditionalUpdate(context.Context) bool                         { return true }
func (acceptAll) Canonicalize(runtime.Object)                                           {}
func (acceptAll) PrepareForCreate(context.Context, runtime.Object)                      {}
func (acceptAll) PrepareForUpdate(_ context.Context, _, _ runtime.Object)               {}
func (acceptAll) Validate(context.Context, runtime.Object) field.ErrorList              { return nil }
func (acceptAll) WarningsOnCreate(context.Context, runtime.Object) []string             { return nil }
func (acceptAll) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string      { return nil }
func (acceptAll) ValidateUpdate(_ context.Context, _, _ runtime.Object) field.ErrorList { return nil }
