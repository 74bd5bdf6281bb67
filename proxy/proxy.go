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
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/rescue"
	"github.com/pawl-proxy/pawl/internal/serving"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	maxIdleSessions = 10_000
	// The caps on lists that pawl has turned into quorum lists.
	maxListsPerResource, maxLists = 8, 64
)

// A Proxy is one pawl.
type Proxy struct {
	config     Config
	log        *slog.Logger
	dir        *statedir.Dir
	ownerToken string
	tls        *serving.TLS
	listener   net.Listener

	upstreams  *upstream.Pool
	lists      *upstream.ListLimit
	feeds      *feed.Tracker
	identities *identity.Resolver
	sessions   *session.Table
	modes      *session.Modes
	processes  *process.Table
	pods       podReader
	streams    streams
	limits     *limits

	status status
	guard  *guard.Guard
	// ledgerPath is the ledger that this pawl holds.
	ledgerPath string
	caching    caching
	rescuer    *rescue.Rescuer

	// draining is closed when shutdown begins.
	draining chan struct{}
	// tasks run beside the server until it has drained. One that fails stops pawl.
	tasks []func(context.Context) error
	// closers run, last first, when New fails or Run returns.
	closers []func()
}

// New checks the configuration, opens the state directory and binds the
// listeners. It moves no traffic. Only Run frees what it holds.
func New(config Config) (*Proxy, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		config: config, log: config.Log, draining: make(chan struct{}),
		sessions: session.NewTable(maxIdleSessions),
		lists:    upstream.NewListLimit(maxListsPerResource, maxLists),
		limits:   newLimits(config.Log),
	}
	for _, wire := range []func() error{
		p.wireUpstreams, p.wireListener, p.wireState, p.wireIdentity, p.wireFence, p.wireCache, p.wireRescue, p.wireStatus,
	} {
		if err := wire(); err != nil {
			p.close()
			return nil, err
		}
	}
	return p, nil
}

// Run serves until ctx ends, and then drains: open requests finish, and watches
// end one by one over the drain period. It may be called once.
func (p *Proxy) Run(ctx context.Context) error {
	defer p.close()
	ctx, fail := context.WithCancel(ctx)
	defer fail()

	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	errs := make([]error, len(p.tasks)+1)
	var tasks sync.WaitGroup
	for i, task := range p.tasks {
		tasks.Go(func() {
			if errs[i] = task(background); errs[i] != nil {
				fail()
			}
		})
	}
	errs[len(p.tasks)] = p.serve(ctx)
	p.rescuer.Linger()
	stop()
	tasks.Wait()
	return errors.Join(errs...)
}

func (p *Proxy) close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
}

// background adds a task that cannot fail.
func (p *Proxy) background(task func(context.Context)) {
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		task(ctx)
		return nil
	})
}

func (p *Proxy) wireUpstreams() (err error) {
	p.upstreams, err = upstream.New(upstream.Options{
		Cluster: p.config.Cluster, URLs: p.config.Upstreams, OnFailover: p.reportFailover, Log: p.log,
	})
	if err != nil {
		return err
	}
	p.feeds = feed.NewTracker(p.upstreams, p.reportMove)
	p.background(p.upstreams.Run)
	return nil
}

func (p *Proxy) wireState() (err error) {
	path := p.config.StateDir
	if path == "" {
		if path, err = statedir.Default(p.config.Cluster.Host); err != nil {
			return err
		}
	}
	if p.dir, err = statedir.Open(path); err != nil {
		return err
	}
	if p.ownerToken, err = p.dir.OwnerToken(); err != nil {
		return err
	}
	p.tls, err = serving.New(serving.Options{
		Dir: p.dir, CertFile: p.config.TLSCertFile, KeyFile: p.config.TLSPrivateKeyFile, ClientCAFile: p.config.ClientCAFile,
		SANs: append(namedHosts(p.config.Listen, p.config.GRPCListen), p.config.TLSSANs...), Log: p.log,
	})
	if err != nil {
		return err
	}
	p.background(p.tls.Run)
	return nil
}

func (p *Proxy) wireIdentity() (err error) {
	p.identities = identity.NewResolver(identity.Options{
		OwnerToken:       p.ownerToken,
		OwnImpersonates:  p.config.Cluster.Impersonate.UserName != "",
		ClientCA:         p.tls.VerifyOptions,
		Transport:        p.upstreams.Reader,
		AuthorizationTTL: p.config.AuthorizationTTL,
	})
	p.modes, err = session.NewModes(p.config.Observe, p.config.EnforceUsers, p.config.ObserveUsers)
	return err
}
