// Rollback rehearses a restore of etcd from start to finish: what a controller would have seen, pawl's fence, the
// incident, and the way back.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := rehearse(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// A rehearsal is a cluster, a pawl in front of it, and the snapshot that storage will go back to.
type rehearsal struct {
	out      io.Writer
	cluster  *cluster.Cluster
	pawl     *pawltest.Pawl
	snapshot string
}

func rehearse(ctx context.Context, out io.Writer) (err error) {
	r := &rehearsal{out: out}
	r.say("Starting etcd, kube-apiserver and pawl on 127.0.0.1...")
	if r.cluster, err = cluster.Start(ctx, cluster.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	if r.pawl, err = pawltest.Start(ctx, pawltest.Options{Upstreams: r.cluster.Endpoints(), Flags: []string{"--heartbeat=default/pawl"}}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.pawl.Close()) }()
	for _, act := range []func(context.Context) error{r.backUp, r.work, r.restore, r.meetTheFence, r.repair} {
		if err := act(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *rehearsal) say(format string, args ...any) { fmt.Fprintf(r.out, format+"\n", args...) }

func configMaps(at cluster.Endpoint) typedv1.ConfigMapInterface {
	return at.Client(cluster.Admin).CoreV1().ConfigMaps(metav1.NamespaceDefault)
}

func database(name, size string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"size": size}}
}

func (r *rehearsal) backUp(ctx context.Context) (err error) {
	r.say("\n1. Two databases are described in ConfigMaps, and etcd is backed up.")
	for _, name := range []string{"orders", "scratch"} {
		if _, err := configMaps(r.pawl.Endpoint).Create(ctx, database(name, "10Gi"), metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	if r.snapshot, err = r.cluster.Etcd.Snapshot(ctx); err != nil {
		return err
	}
	return r.list(ctx, "through pawl", r.pawl.Endpoint)
}

func (r *rehearsal) work(ctx context.Context) error {
	r.say("\n2. Work goes on: orders grows, scratch is deleted, payments is added.")
	return errors.Join(change(ctx, r.pawl.Endpoint), r.list(ctx, "through pawl", r.pawl.Endpoint))
}

// change makes the writes that the restore loses.
func change(ctx context.Context, at cluster.Endpoint) error {
	client := configMaps(at)
	_, updateErr := client.Update(ctx, database("orders", "500Gi"), metav1.UpdateOptions{})
	deleteErr := client.Delete(ctx, "scratch", metav1.DeleteOptions{})
	_, createErr := client.Create(ctx, database("payments", "50Gi"), metav1.CreateOptions{})
	return errors.Join(updateErr, deleteErr, createErr)
}

func (r *rehearsal) restore(ctx context.Context) error {
	r.say("\n3. Someone runs \"etcdutl snapshot restore\" and restarts the apiserver. Controllers would now delete payments and shrink orders.")
	server := r.cluster.APIServers[0]
	server.Kill()
	if err := errors.Join(r.cluster.Etcd.Restore(ctx, r.snapshot), server.Restart(ctx)); err != nil {
		return err
	}
	return r.list(ctx, "without pawl", server.Endpoint)
}

func (r *rehearsal) meetTheFence(ctx context.Context) error {
	r.say("\n4. Through pawl they get no answer to act on.")
	err := r.list(ctx, "through pawl", r.pawl.Endpoint)
	if !apierrors.IsServiceUnavailable(err) {
		return errors.Join(errors.New("pawl should have refused the list"), err)
	}
	r.say("   through pawl: 503 %v", err)
	return r.run(ctx, "incidents", "show", "1")
}

func (r *rehearsal) repair(ctx context.Context) error {
	r.say("5. The administrator puts things right, directly, and then lifts the fence.")
	if err := errors.Join(change(ctx, r.cluster.APIServers[0].Endpoint), r.run(ctx, "incidents", "ack", "1")); err != nil {
		return err
	}
	r.say("6. Controllers list again, and never saw the loss.")
	return process.Poll(ctx, func(ctx context.Context) error { return r.list(ctx, "through pawl", r.pawl.Endpoint) })
}

// list prints what a controller that has just started would read.
func (r *rehearsal) list(ctx context.Context, how string, at cluster.Endpoint) error {
	list, err := configMaps(at).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	var items []string
	for _, item := range list.Items {
		items = append(items, item.Name+"="+item.Data["size"])
	}
	r.say("   %s: %s", how, strings.Join(items, " "))
	return nil
}

func (r *rehearsal) run(ctx context.Context, args ...string) error {
	output, err := r.pawl.Ask(ctx, args...)
	r.say("\n$ pawl %s\n%s", strings.Join(args, " "), output)
	return err
}
