// Operator is an ordinary controller-runtime operator that knows nothing of pawl. For each Database it keeps a
// StatefulSet with as many replicas, and prints "reconciled NAMESPACE/NAME replicas=N". If the Database has
// spec.storage it also keeps a volume for each replica.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		// Read Databases from the informer, as an operator with compiled types does by default.
		Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	if err != nil {
		return err
	}
	// By default the pause before a retry grows to 17 minutes.
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](100*time.Millisecond, time.Second)
	err = ctrl.NewControllerManagedBy(manager).For(newDatabase()).Owns(&corev1.PersistentVolumeClaim{}).
		WithOptions(controller.Options{RateLimiter: retries}).Complete(reconciler{manager.GetClient()})
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

func newDatabase() *unstructured.Unstructured {
	database := &unstructured.Unstructured{}
	database.SetAPIVersion("example.com/v1")
	database.SetKind("Database")
	return database
}

func labelsOf(database client.Object) map[string]string {
	return map[string]string{"database": database.GetName()}
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	database := newDatabase()
	if err := r.Get(ctx, request.NamespacedName, database); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	replicas, _, err := unstructured.NestedInt64(database.Object, "spec", "replicas")
	if err != nil {
		return ctrl.Result{}, err
	}
	if err := r.keepVolumes(ctx, database, replicas); err != nil {
		return ctrl.Result{}, err
	}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, set, func() error {
		if set.ResourceVersion == "" {
			labels := labelsOf(database)
			set.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
			set.Spec.Template.Labels = labels
			set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "database", Image: "database"}}
		}
		set.Spec.Replicas = new(int32(replicas))
		return ctrl.SetControllerReference(database, set, r.Scheme())
	})
	if err == nil {
		fmt.Printf("reconciled %s replicas=%d\n", request, replicas)
	}
	return ctrl.Result{}, err
}
