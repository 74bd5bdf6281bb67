package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// name is that of the Database and of its Pool.
const name = "db"

var databases = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "databases"}

func newObject(kind, namespace string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(databases.GroupVersion().WithKind(kind))
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

// converge makes the Pool and the volumes match the Database.
func converge(ctx context.Context, writer client.Writer, database *unstructured.Unstructured, volumes []*corev1.PersistentVolumeClaim) error {
	replicas, _, err := unstructured.NestedInt64(database.Object, "spec", "replicas")
	if err != nil {
		return err
	}
	var missing []string
	for i := range replicas {
		missing = append(missing, fmt.Sprintf("volume-%d", i))
	}
	size := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas))
	err = writer.Patch(ctx, newObject("Pool", database.GetNamespace()), size)
	for _, volume := range volumes {
		if i := slices.Index(missing, volume.Name); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if volume.DeletionTimestamp == nil {
			err = errors.Join(err, client.IgnoreNotFound(writer.Delete(ctx, volume)))
		}
	}
	for _, volume := range missing {
		err = errors.Join(err, client.IgnoreAlreadyExists(writer.Create(ctx, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: database.GetNamespace(), Name: volume},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
			},
		})))
	}
	return err
}
