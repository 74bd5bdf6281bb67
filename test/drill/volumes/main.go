// Volumes is an ordinary operator that knows nothing of pawl. For the Database "db" of its namespace it keeps as many
// volumes, and as large a Pool, as the Database has replicas. It decides from two informers, and writes without
// preconditions. volumes.py is the same in Python.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	klog.InitFlags(nil)
	namespace := flag.String("namespace", "default", "where the Database is")
	framework := flag.String("framework", "client-go", "client-go, or controller-runtime with leader election")
	source := flag.String("source", "127.0.0.1", "the `address` to connect from")
	late := flag.Duration("late", 0, "how late the informer of Databases lists again, as after a back-off")
	writeAs := flag.String("write-as", "", "with client-go, a `user` to impersonate for writes")
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	config := ctrl.GetConfigOrDie()
	config.Dial = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(*source)}}).DialContext
	var watched atomic.Bool
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return lateRelist{next, *late, &watched} })
	if err := run(ctrl.SetupSignalHandler(), config, *framework, *namespace, *writeAs); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, config *rest.Config, framework, namespace, writeAs string) error {
	switch framework {
	case "client-go":
		return runInformers(ctx, config, namespace, writeAs)
	case "controller-runtime":
		return runManager(ctx, config, namespace)
	default:
		return fmt.Errorf("no framework is called %q", framework)
	}
}
