// Package proxy runs pawl: a proxy between Kubernetes controllers and
// kube-apiservers that keeps the controllers from seeing the cluster go back in time.
//
//	p, err := proxy.New(proxy.Config{Cluster: restConfig})
//	if err != nil {
//		return err
//	}
//	return p.Run(ctx)
package proxy

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/sync/errgroup"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/internal/cachesource"
	"github.com/pawl-proxy/pawl/internal/clusterid"
	"github.com/pawl-proxy/pawl/internal/handler"
	"github.com/pawl-proxy/pawl/internal/rescue"
	"github.com/pawl-proxy/pawl/internal/server"
	"github.com/pawl-proxy/pawl/internal/serving"
	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/internal/witness"
)

// A Proxy is one pawl.
type Proxy struct {
	config     Config
	listener   net.Listener
	dir        *statedir.Dir
	ownerToken string
	tls        *serving.TLS
	ledgerPath string
	witness    *witness.Witness
	cacheNames *cachesource.Names
	rescuer    *rescue.Rescuer
	// h holds the parts that requests use.
	h *handler.Handler

	// tasks run beside the server until it has drained. One that fails stops pawl.
	tasks []func(context.Context) error
	// closers run, last first, when New fails or Run returns.
	closers []func() error
}

// New checks the configuration, opens the state directory and binds the
// listeners. It moves no traffic, beyond a look at a shared Ledger. Only Run frees what it holds.
func New(config Config) (*Proxy, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: config, h: newHandler(config)}
	for _, wire := range []func() error{
		p.wireWrites, p.wireUpstreams, p.wireListener, p.chooseState, p.wireState, p.wireIdentity,
		p.wireGuard, p.wireFindings, p.wireCache, p.wireLimits, p.wireRescue, p.wireAdmin,
	} {
		if err := wire(); err != nil {
			p.close()
			return nil, err
		}
	}
	p.background(func(ctx context.Context) { p.dir.Retry(ctx, config.Log) })
	if config.Child {
		p.background(p.h.Report.FollowCommand)
		// A pawl that serves by itself waits instead, since its CA's file may be replaced.
		p.tasks = append(p.tasks, p.h.Upstreams.FailIfUnverified)
	}
	return p, nil
}

// chooseState finds the default state directory by what Cluster says alone, since New asks no apiserver for that.
func (p *Proxy) chooseState() error {
	if p.config.StateDir != "" {
		return nil
	}
	choice, err := statedir.Claim(p.config.Cluster, func() string { return "" })
	p.config.StateDir = choice.Path
	p.background(func(ctx context.Context) {
		choice.Settle(ctx, p.config.Log, func() string { return clusterid.UID(ctx, p.config.Cluster) })
	})
	return err
}

// Run serves until ctx ends, and then drains: open requests finish, and watches
// end one by one over the drain period. It may be called once.
func (p *Proxy) Run(ctx context.Context) error {
	defer p.close()
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	tasks, ctx := errgroup.WithContext(ctx)
	for _, task := range p.tasks {
		tasks.Go(func() error { return task(background) })
	}
	api := server.API{Handler: p.h, Trace: p.h.Report.Telemetry.Trace, TLS: p.tls.Config(), DrainPeriod: p.config.DrainPeriod, Log: p.config.Log}
	err := api.Serve(ctx, p.listener)
	p.rescuer.Linger()
	stop()
	return errors.Join(tasks.Wait(), err)
}

// Kubeconfig returns a kubeconfig with pawl's address, its CA and the owner
// token. Whoever holds it has the rights of pawl's own credential.
func (p *Proxy) Kubeconfig() *clientcmdapi.Config {
	const name = "pawl"
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = p.endpoint()
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: p.ownerToken}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	config.CurrentContext = name
	return config
}

// endpoint says how this machine reaches pawl's Kubernetes API.
func (p *Proxy) endpoint() *clientcmdapi.Cluster {
	address := server.Dialable(p.listener.Addr())
	host, _, _ := net.SplitHostPort(address)
	return &clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: p.tls.CA(), TLSServerName: p.tls.ServerName(host)}
}

func (p *Proxy) close() {
	for _, closer := range slices.Backward(p.closers) {
		_ = closer() // Whatever was written is already on disk.
	}
}

// background adds a task that cannot fail.
func (p *Proxy) background(task func(context.Context)) {
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		task(ctx)
		return nil
	})
}
