// Package cluster runs a real control plane on loopback, and breaks it in the ways that pawl guards against.
//
//	client -> Balancer (optional) -> APIServer -> Relay -> Etcd
//
// Tests call New; other programs call Start and Close. There are no nodes, and no controllers unless asked for. Pods need
// no service account, and new Nodes get no taint. The package binaries says how the Kubernetes version is chosen.
//
// Relays and balancers are safe for concurrent use. Starting and stopping a server must not overlap with other calls to it.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/process"
)

// Options describes a cluster. The zero value is one apiserver on one etcd member.
type Options struct {
	// APIServers is how many to start. The default is len(Each), or 1.
	APIServers int
	// Each sets the first apiservers apart from the others.
	Each []APIServerOptions
	// Flags are added to every apiserver's.
	Flags []string
	Etcd  EtcdOptions
	// Apart lists built-in resources, such as Events and Leases, that are kept in SecondEtcd.
	Apart []schema.GroupResource
	// KMS has Secrets encrypted through a plugin. It needs Kubernetes 1.29.
	KMS bool
	// Kine replaces etcd with Postgres, and a kine for each apiserver. Tests that set it need the build tag "kine".
	Kine bool
	// StockGC is for benchmarks. By default apiservers collect garbage less often, which makes them start sooner.
	StockGC bool
	// NoRelay is for benchmarks too: apiservers talk straight to etcd, and their relays' faults do nothing.
	NoRelay bool
}

// Cluster is etcd and its apiservers.
type Cluster struct {
	// Dir holds data, certificates and logs until Close.
	Dir        string
	Etcd       *Etcd
	APIServers []*APIServer
	// SecondEtcd is set by Options.Apart, and KMS by Options.KMS.
	SecondEtcd *Etcd
	KMS        *KMS
	// Postgres is set by Options.Kine, and Etcd is then nil.
	Postgres *Postgres
	// CA signs serving certificates, and the client certificates that apiservers accept or show to kubelets.
	CA *CA
	// FrontProxyCA signs the certificate that apiservers show to aggregated ones.
	FrontProxyCA *CA

	options   Options
	authFlags []string

	mu      sync.Mutex
	closers []func()
}

// Start returns when every apiserver is ready. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := process.TempDir("cluster")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, CA: NewCA("cluster"), FrontProxyCA: NewCA("front-proxy"), options: options}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if c.authFlags, err = c.writeAuthFiles(); err != nil {
		return err
	}
	each := make([]APIServerOptions, max(1, c.options.APIServers, len(c.options.Each)))
	copy(each, c.options.Each)
	if err := c.startStorage(ctx, len(each)); err != nil {
		return err
	}
	for _, options := range each {
		if _, err := c.newAPIServer(options); err != nil {
			return err
		}
	}
	if !c.options.Kine {
		return c.RestartAPIServers(ctx)
	}
	// Apiservers that race to fill kine take much longer: each write that loses leaves a gap, at which watches wait.
	for _, server := range c.APIServers {
		if err := server.Restart(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startStorage(ctx context.Context, apiservers int) (err error) {
	if c.options.Kine {
		c.Postgres, err = c.startPostgres(ctx, apiservers)
	} else {
		c.Etcd, err = c.AddEtcd(ctx, c.options.Etcd)
	}
	if err == nil && len(c.options.Apart) > 0 {
		c.SecondEtcd, err = c.AddEtcd(ctx, EtcdOptions{})
	}
	if err == nil && c.options.KMS {
		c.KMS, err = c.startKMS()
	}
	return err
}

// AddEtcd starts another, independent etcd, which ends with the cluster.
func (c *Cluster) AddEtcd(ctx context.Context, options EtcdOptions) (*Etcd, error) {
	dir, err := os.MkdirTemp(c.Dir, "etcd-")
	if err != nil {
		return nil, err
	}
	etcd, err := StartEtcd(ctx, dir, options)
	if err != nil {
		return nil, err
	}
	c.onClose(etcd.Close)
	return etcd, nil
}

// AddAPIServer starts another apiserver and appends it to APIServers.
func (c *Cluster) AddAPIServer(ctx context.Context, options APIServerOptions) (*APIServer, error) {
	server, err := c.newAPIServer(options)
	if err != nil {
		return nil, err
	}
	return server, server.Restart(ctx)
}

// AddSpareAPIServer is AddAPIServer for one that has only an address until its first Restart.
func (c *Cluster) AddSpareAPIServer(options APIServerOptions) (*APIServer, error) {
	return c.newAPIServer(options)
}

// RestartAPIServers kills every apiserver that runs, and starts them all at once.
func (c *Cluster) RestartAPIServers(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range c.APIServers {
		group.Go(func() error { return server.Restart(ctx) })
	}
	return group.Wait()
}

// URLs lists the apiservers' addresses.
func (c *Cluster) URLs() []string {
	var urls []string
	for _, server := range c.APIServers {
		urls = append(urls, server.URL)
	}
	return urls
}

// Endpoints lists the apiservers.
func (c *Cluster) Endpoints() []Endpoint {
	var endpoints []Endpoint
	for _, server := range c.APIServers {
		endpoints = append(endpoints, server.Endpoint)
	}
	return endpoints
}

// Logs is the last lines of every server's log.
func (c *Cluster) Logs(lines int) string {
	var all strings.Builder
	for _, pattern := range []string{"*/*.log", "*.log"} {
		logs, _ := filepath.Glob(filepath.Join(c.Dir, pattern)) // The patterns are valid.
		for _, log := range logs {
			fmt.Fprintf(&all, "--- %s\n%s\n", strings.TrimPrefix(log, c.Dir+"/"), process.Tail(log, lines))
		}
	}
	return all.String()
}

// Close ends everything that the cluster started, and deletes Dir.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, closer := range slices.Backward(c.closers) {
		closer()
	}
	c.closers = nil
	return os.RemoveAll(c.Dir)
}

func (c *Cluster) onClose(closer func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// Heal ends every relay's fault, and waits until the running apiservers are ready.
func (c *Cluster) Heal(ctx context.Context) error {
	for _, server := range c.APIServers {
		server.Relay.Heal()
		if server.SecondRelay != nil {
			server.SecondRelay.Heal()
		}
	}
	return c.awaitAll(ctx, func(ctx context.Context, s *APIServer) error { return s.ready(ctx) })
}

// running lists the apiservers that have not been stopped.
func (c *Cluster) running() []*APIServer {
	return slices.DeleteFunc(slices.Clone(c.APIServers), func(s *APIServer) bool { return s.Process == nil || !s.Running() })
}

// awaitAll repeats check until it has passed on every running apiserver.
func (c *Cluster) awaitAll(ctx context.Context, check func(context.Context, *APIServer) error) error {
	for _, server := range c.running() {
		if err := process.Poll(ctx, func(ctx context.Context) error { return check(ctx, server) }); err != nil {
			return fmt.Errorf("%s: %w", server.Name, err)
		}
	}
	return nil
}
