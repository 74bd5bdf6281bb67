// Backups is an ordinary operator that knows nothing of pawl. For each Database of its namespace it starts a backup Pod
// with a generated name, unless its informer shows one. Its flags for leader election are kube-controller-manager's.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

// An election is how the operator competes for a Lease. Without a name it does not.
type election struct {
	namespace, name                      string
	duration, renewDeadline, retryPeriod time.Duration
}

func main() {
	namespace := flag.String("namespace", "default", "where the Databases are")
	framework := flag.String("framework", "controller-runtime", "controller-runtime or client-go")
	var e election
	flag.StringVar(&e.namespace, "leader-elect-resource-namespace", "default", "where the Lease is")
	flag.StringVar(&e.name, "leader-elect-resource-name", "", "the Lease; without one there is no election")
	flag.DurationVar(&e.duration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits for a renewal")
	flag.DurationVar(&e.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "how long the leader tries to renew")
	flag.DurationVar(&e.retryPeriod, "leader-elect-retry-period", 2*time.Second, "the pause between tries")
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), *framework, *namespace, e); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, framework, namespace string, e election) error {
	switch framework {
	case "client-go":
		return runInformers(ctx, ctrl.GetConfigOrDie(), namespace, e)
	case "controller-runtime":
		return runManager(ctx, ctrl.GetConfigOrDie(), namespace, e)
	default:
		return fmt.Errorf("no framework is called %q", framework)
	}
}
