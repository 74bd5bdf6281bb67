package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// runManager is a controller-runtime operator with the default leader election.
func runManager(ctx context.Context, config *rest.Config, namespace string) error {
	manager, err := ctrl.NewManager(config, ctrl.Options{
		LeaderElection: true, LeaderElectionID: "volumes", LeaderElectionNamespace: namespace,
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		// Read Databases from the informer, as an operator with compiled types does by default.
		Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	if err != nil {
		return err
	}
	toDatabase := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}}
	})
	c := manager.GetClient()
	err = ctrl.NewControllerManagedBy(manager).For(newObject("Database", namespace)).Watches(&corev1.PersistentVolumeClaim{}, toDatabase).
		Complete(reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			database := newObject("Database", namespace)
			if err := c.Get(ctx, request.NamespacedName, database); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			var list corev1.PersistentVolumeClaimList
			if err := c.List(ctx, &list); err != nil {
				return ctrl.Result{}, err
			}
			var volumes []*corev1.PersistentVolumeClaim
			for i := range list.Items {
				volumes = append(volumes, &list.Items[i])
			}
			return ctrl.Result{}, converge(ctx, c, database, volumes)
		}))
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
