package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

const group = "example.com"

var (
	databases    = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "databases"}
	pools        = databases.GroupVersion().WithResource("pools")
	pods         = corev1.SchemeGroupVersion.WithResource("pods")
	claims       = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	deployments  = appsv1.SchemeGroupVersion.WithResource("deployments")
	replicaSets  = appsv1.SchemeGroupVersion.WithResource("replicasets")
	statefulSets = appsv1.SchemeGroupVersion.WithResource("statefulsets")
	revisions    = appsv1.SchemeGroupVersion.WithResource("controllerrevisions")
)

//go:embed workloads.yaml
var workloads string

const database = `
{apiVersion: example.com/v1, kind: Pool, metadata: {name: db}}
---
{apiVersion: example.com/v1, kind: Database, metadata: {name: db}, spec: {replicas: 3}}`

// create makes a controller's namespace, and its parents with three replicas.
func (d *drill) create(ctx context.Context, c *controller) error {
	manifests := database
	if c.kind == controllerManager {
		manifests = workloads
	}
	manifests = fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}\n---\n%s", c.name, manifests)
	namespace := ""
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(manifest), object); err != nil {
			return err
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		if _, err := d.direct().Resource(resource).Namespace(namespace).Create(ctx, object, metav1.CreateOptions{}); err != nil {
			return err
		}
		namespace = c.name
	}
	return nil
}

// scale sets the replicas of a controller's parents.
func (d *drill) scale(ctx context.Context, c *controller, replicas int) (err error) {
	parents := map[schema.GroupVersionResource]string{databases: "db"}
	if c.kind == controllerManager {
		parents = map[schema.GroupVersionResource]string{statefulSets: "db", replicaSets: "web"}
	}
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	for resource, name := range parents {
		_, failed := d.direct().Resource(resource).Namespace(c.name).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		err = errors.Join(err, failed)
	}
	return err
}

// hasScaled checks that a controller has finished its work for so many replicas.
func (d *drill) hasScaled(ctx context.Context, c *controller, replicas int) error {
	if err := d.has(ctx, c, claims, "", replicas); err != nil {
		return err
	}
	if c.kind == controllerManager {
		return errors.Join(d.has(ctx, c, pods, "app=db", replicas), d.has(ctx, c, pods, "app=web", replicas))
	}
	pool, err := d.direct().Resource(pools).Namespace(c.name).Get(ctx, "db", metav1.GetOptions{})
	if err == nil && replicasOf(pool) != int64(replicas) {
		err = fmt.Errorf("%s has a pool of %d, want %d", c.name, replicasOf(pool), replicas)
	}
	return err
}

func (d *drill) has(ctx context.Context, c *controller, resource schema.GroupVersionResource, selector string, want int) error {
	list, err := d.direct().Resource(resource).Namespace(c.name).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err == nil && len(list.Items) != want {
		err = fmt.Errorf("%s has %d %s, want %d", c.name, len(list.Items), strings.TrimSpace(resource.Resource+" "+selector), want)
	}
	return err
}

// replicasOf is 0 for an object that has none.
func replicasOf(object *unstructured.Unstructured) int64 {
	replicas, _, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
	return replicas
}
