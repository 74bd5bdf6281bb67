package proxy

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/handler"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/optin"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/server"
	"github.com/pawl-proxy/pawl/internal/serving"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/internal/telemetry"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	maxIdleSessions = 10_000
	// The caps on lists that pawl has turned into quorum lists.
	maxListsPerResource, maxLists = 8, 64
	// flushTimeout is how long an exit waits for a trace collector.
	flushTimeout = 3 * time.Second
)

// newHandler returns a handler with the parts that need no others.
func newHandler(c Config) *handler.Handler {
	return &handler.Handler{
		Sessions: session.NewTable(maxIdleSessions),
		Report:   report.New(c.Log), Observing: handler.NewObserving(), Linearizable: c.Linearizable, OneProcess: c.OneProcess, Log: c.Log,
	}
}

func (p *Proxy) wireWrites() (err error) {
	if p.h.LeaderLeases, err = optin.Leases(p.config.LeaderLeases); err != nil {
		return err
	}
	p.h.EventsFirst, err = optin.Users(p.config.EventsFirst)
	return err
}

func (p *Proxy) wireUpstreams() (err error) {
	c, h := p.config, p.h
	options := upstream.Options{Cluster: c.Cluster, URLs: c.Upstreams, OnFailover: h.Report.Failover, OnHealth: h.Report.HealthChanged, Log: c.Log}
	if h.Upstreams, err = upstream.New(options); err != nil {
		return err
	}
	h.Lists = upstream.NewListLimit(maxListsPerResource, maxLists, h.Upstreams.ListsFromCache)
	h.Feeds = feed.NewTracker(h.Upstreams, feed.Options{
		Rest: c.ProbeInterval, OnMove: h.Report.FeedMoved,
		Domain: func(resource schema.GroupResource) string { return h.Guard.DomainOf(resource) }, // The guard is wired later.
	})
	p.background(h.Upstreams.Run)
	p.background(h.Feeds.Run)
	return nil
}

func (p *Proxy) wireListener() (err error) {
	if p.listener, err = p.listen(p.config.Listen, "--listen"); err != nil {
		return err
	}
	for _, u := range p.h.Upstreams.All() {
		if server.Reaches(u.Address(), p.listener.Addr()) {
			return fmt.Errorf("upstream %s is pawl itself; point --kubeconfig or --upstream at the apiserver", u.Address())
		}
	}
	return nil
}

func (p *Proxy) listen(address, flag string) (net.Listener, error) {
	listener, err := server.Listen(address, flag)
	if err == nil {
		p.closers = append(p.closers, listener.Close)
	}
	return listener, err
}

func (p *Proxy) wireState() (err error) {
	c := p.config
	if p.dir, err = statedir.Open(c.StateDir); err != nil {
		return err
	}
	if p.ownerToken, err = p.dir.OwnerToken(); err != nil {
		return err
	}
	p.tls, err = serving.New(serving.Options{
		Dir: p.dir, CertFile: c.TLSCertFile, KeyFile: c.TLSPrivateKeyFile, ClientCAFile: c.ClientCAFile,
		SANs: append(server.NamedHosts(c.Listen, c.GRPCListen), c.TLSSANs...), Log: c.Log,
	})
	if err != nil {
		return err
	}
	p.background(p.tls.Run)
	return nil
}

func (p *Proxy) wireIdentity() (err error) {
	c := p.config
	p.h.Identities = identity.NewResolver(identity.Options{
		OwnerToken: p.ownerToken, OwnImpersonates: c.Cluster.Impersonate.UserName != "",
		ClientCA: p.tls.VerifyOptions, Transport: p.h.Upstreams.Transport, AuthorizationTTL: c.AuthorizationTTL,
	})
	p.h.Modes, err = session.NewModes(c.Observe, c.EnforceUsers, c.ObserveUsers)
	return err
}

// wireAdmin sets up the gRPC and metrics ports. They outlast the drain, so that /readyz shows it.
func (p *Proxy) wireAdmin() (err error) {
	c, h := p.config, p.h
	backend := &report.Backend{
		Reporter: h.Report, Upstreams: h.Upstreams, Identities: h.Identities, Users: h.Sessions, Modes: h.Modes,
		Processes: h.Processes, Restarts: h.Restarts, Guard: h.Guard, Manifests: manifests.In(p.dir.Path()),
		Cache: h.Cache, Unresolved: p.cacheNames.Unresolved, Ready: h.Ready, OnModeChange: h.ApplyModes,
		LeaderLeases: h.LeaderLeases, EventsFirst: h.EventsFirst,
	}
	if h.Report.Telemetry, err = telemetry.New(backend.Status); err != nil {
		return err
	}
	p.closers = append(p.closers, p.closeTelemetry)
	grpc, err := p.listen(c.GRPCListen, "--grpc-listen")
	if err != nil {
		return err
	}
	metrics, err := p.listen(c.MetricsListen, "--metrics-listen")
	if err != nil {
		return err
	}
	service := admin.New(admin.Options{
		Backend: backend, Incidents: h.Guard, Manifests: backend.Manifests,
		Events: &h.Report.Events, TLS: p.tls.Config(), Tracing: h.Report.Telemetry.TraceGRPC(), Log: c.Log,
	})
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		return service.Serve(ctx, limits.Listener(grpc, limits.AdminConnections))
	}, func(ctx context.Context) error {
		return server.ServeMetrics(ctx, metrics, h.Report.Telemetry.Handler(h.Ready, c.Profiling), c.Log)
	})
	return p.announce(grpc.Addr(), metrics.Addr())
}

func (p *Proxy) closeTelemetry() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := p.h.Report.Telemetry.Close(ctx); err != nil {
		p.config.Log.Warn("the last traces were not sent", "error", err)
	}
	return nil
}

// announce lets commands find this pawl.
func (p *Proxy) announce(grpc, metrics net.Addr) error {
	api := p.endpoint()
	record := statedir.Record{
		PID: os.Getpid(), Started: time.Now(), Server: api.Server, GRPC: server.Dialable(grpc), Metrics: server.Dialable(metrics),
		CA: string(api.CertificateAuthorityData), ServerName: api.TLSServerName, Ledger: filepath.Base(p.ledgerPath),
	}
	withdraw, err := p.dir.Announce(record)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, func() error { withdraw(); return nil })
	p.background(func(context.Context) {
		p.config.Log.Info("pawl is serving", "url", record.Server, "grpc", record.GRPC, "metrics", record.Metrics,
			"stateDir", p.dir.Path(), "observe", p.config.Observe, "version", telemetry.Version())
	})
	return nil
}
