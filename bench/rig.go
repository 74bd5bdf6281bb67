package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// reader is the user who reads. RBAC grants it no more than that.
var reader = cluster.User(1)

// A rig is a cluster, and what the scenarios share.
type rig struct {
	options
	dir       string
	cluster   *cluster.Cluster // nil with -kubeconfig
	admin     corev1client.CoreV1Interface
	apiserver contender
	pawl      *pawltest.Pawl // the latest
	sample    sample
	report    report
	closers   []func()
}

// A contender is something that answers reads.
type contender struct {
	name   string
	config *rest.Config
	// processes are those whose CPU time an answer costs.
	processes []*process.Process
}

func (r *rig) start(ctx context.Context) (err error) {
	if r.dir, err = os.MkdirTemp("", "pawl-bench-"); err != nil {
		return err
	}
	r.closers = append(r.closers, func() { _ = os.RemoveAll(r.dir) })
	if r.kubeconfig != "" {
		r.apiserver.name = "apiserver"
		r.apiserver.config, err = clientcmd.BuildConfigFromFlags("", r.kubeconfig)
	} else {
		err = r.startCluster(ctx)
	}
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(r.apiserver.config)
	if err != nil {
		return err
	}
	version, err := client.ServerVersion()
	if err != nil {
		return fmt.Errorf("cannot reach the cluster: %w", err)
	}
	r.report.Setting = setting{
		Kubernetes: version.GitVersion, Go: runtime.Version(), Cores: runtime.NumCPU(), Rounds: r.rounds, Window: r.window.String(),
	}
	r.sample, err = r.takeSample(ctx)
	r.report.Setting.Pods = r.sample.pods
	return err
}

func (r *rig) startCluster(ctx context.Context) (err error) {
	progress("starting etcd and kube-apiserver")
	if r.cluster, err = cluster.Start(ctx, cluster.Options{StockGC: true, NoRelay: true}); err != nil {
		return err
	}
	r.closers = append(r.closers, func() { _ = r.cluster.Close() })
	server := r.cluster.APIServers[0]
	r.admin = server.Client(cluster.Admin).CoreV1()
	r.apiserver = contender{"apiserver", server.Config(reader), []*process.Process{server.Process, r.cluster.Etcd.Members[0].Process}}
	if _, err := r.cluster.Grant(ctx, reader, "", cluster.Rule("get,list,watch", "", "pods")); err != nil {
		return err
	}
	if err := r.addPods(ctx, 0, r.pods); err != nil {
		return err
	}
	// No real cluster stands still, and a proof is far easier in one that does.
	stop := r.keepWriting(ctx, 10, r.touchOther)
	r.closers = append(r.closers, func() { _, _ = stop() })
	return nil
}

func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
}

// startPawl runs a pawl with its default settings, apart from flags. Close it.
func (r *rig) startPawl(ctx context.Context, flags ...string) (*pawltest.Pawl, contender, error) {
	options := pawltest.Options{KubeconfigFile: r.kubeconfig, Flags: append(flags, "--profiling")}
	if r.cluster != nil {
		options.Upstreams = r.cluster.Endpoints()
	}
	pawl, err := pawltest.Start(ctx, options)
	if err != nil {
		return nil, contender{}, err
	}
	as := reader
	if r.cluster == nil {
		as = pawl.Owner
	}
	r.pawl = pawl
	return pawl, contender{"pawl", pawl.Config(as), []*process.Process{pawl.Process}}, nil
}

// cpu returns the CPU time that the contender's processes have used.
func (c contender) cpu() (total time.Duration) {
	for _, p := range c.processes {
		usage, _ := p.Usage() // without it, the report has no CPU figures
		total += usage.CPU
	}
	return total
}

// A connection is one client of a contender.
type connection struct {
	host   string
	client *http.Client
}

func (c contender) connect() (connection, error) {
	config := rest.CopyConfig(c.config)
	// A dialer of its own keeps client-go from sharing a connection.
	config.DisableCompression, config.Dial = true, new(net.Dialer).DialContext
	client, err := rest.HTTPClientFor(config)
	return connection{host: config.Host, client: client}, err
}

// connectMany returns n connections, and a function that closes them.
func (c contender) connectMany(n int) (all []connection, closeAll func(), err error) {
	all = make([]connection, n)
	for i := range all {
		if all[i], err = c.connect(); err != nil {
			return nil, nil, err
		}
	}
	return all, func() {
		for _, conn := range all {
			utilnet.CloseIdleConnectionsFor(conn.client.Transport)
		}
	}, nil
}
