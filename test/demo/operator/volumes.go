package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// keepVolumes gives each replica of a Database a claim for spec.storage, if that is set, and deletes any other claim.
func (r reconciler) keepVolumes(ctx context.Context, database *unstructured.Unstructured, replicas int64) error {
	storage, found, err := unstructured.NestedString(database.Object, "spec", "storage")
	if !found {
		return err
	}
	size, err := resource.ParseQuantity(storage)
	if err != nil {
		return err
	}
	var claims corev1.PersistentVolumeClaimList
	if err := r.List(ctx, &claims, client.InNamespace(database.GetNamespace()), client.MatchingLabels(labelsOf(database))); err != nil {
		return err
	}
	missing := map[string]bool{}
	for i := range replicas {
		missing[fmt.Sprintf("%s-%d", database.GetName(), i)] = true
	}
	for i := range claims.Items {
		if claim := &claims.Items[i]; missing[claim.Name] {
			delete(missing, claim.Name)
		} else if claim.DeletionTimestamp == nil {
			err = errors.Join(err, report("delete", claim.Name, r.Delete(ctx, claim, client.Preconditions{UID: &claim.UID})))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		err = errors.Join(err, report("create", name, r.createVolume(ctx, database, name, size)))
	}
	return err
}

func (r reconciler) createVolume(ctx context.Context, database *unstructured.Unstructured, name string, size resource.Quantity) error {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: database.GetNamespace(), Name: name, Labels: labelsOf(database)},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
		},
	}
	if err := ctrl.SetControllerReference(database, claim, r.Scheme()); err != nil {
		return err
	}
	return r.Create(ctx, claim)
}

// report prints how a write ended, and returns its error.
func report(verb, volume string, err error) error {
	outcome := "done"
	if err != nil {
		outcome = err.Error()
	}
	fmt.Printf("%s volume %s: %s\n", verb, volume, outcome)
	return err
}
