package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// runManager is the operator as controller-runtime runs it.
func runManager(ctx context.Context, config *rest.Config, namespace string, e election) error {
	manager, err := ctrl.NewManager(config, ctrl.Options{
		LeaderElection: e.name != "", LeaderElectionID: e.name, LeaderElectionNamespace: e.namespace, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: &e.duration, RenewDeadline: &e.renewDeadline, RetryPeriod: &e.retryPeriod,
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		// Read Databases from the informer, as an operator with compiled types does by default.
		Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	if err != nil {
		return err
	}
	if err := ctrl.NewControllerManagedBy(manager).For(newDatabase()).Owns(&corev1.Pod{}).Complete(reconciler{manager.GetClient()}); err != nil {
		return err
	}
	return manager.Start(ctx)
}

func newDatabase() *unstructured.Unstructured {
	database := &unstructured.Unstructured{}
	database.SetGroupVersionKind(databaseKind)
	return database
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (result ctrl.Result, err error) {
	database := newDatabase()
	if err := r.Get(ctx, request.NamespacedName, database); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	if err := r.List(ctx, &pods, client.MatchingLabels(labelsOf(request.Name))); err != nil {
		return result, err
	}
	again, err := keepBackup(database, len(pods.Items), func(pod *corev1.Pod) error { return r.Create(ctx, pod) })
	if again {
		result.RequeueAfter = time.Nanosecond // keepBackup has paused already.
	}
	return result, err
}
