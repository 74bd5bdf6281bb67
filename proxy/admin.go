package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/internal/telemetry"
)

const (
	// flushTimeout is how long an exit waits for a trace collector.
	flushTimeout = 3 * time.Second
	// probeTimeout is how long a client of the metrics port may take to ask.
	probeTimeout         = 10 * time.Second
	upstreamPollInterval = 250 * time.Millisecond
)

// wireStatus sets up the gRPC and metrics ports. They outlast the drain, so that probes see it.
func (p *Proxy) wireStatus() (err error) {
	if p.status.telemetry, err = telemetry.New(backend{p}.Status); err != nil {
		return err
	}
	p.closers = append(p.closers, p.closeTelemetry)
	grpcListener, err := p.listen(p.config.GRPCListen, "--grpc-listen")
	if err != nil {
		return err
	}
	metricsListener, err := p.listen(p.config.MetricsListen, "--metrics-listen")
	if err != nil {
		return err
	}
	server := admin.New(admin.Options{
		Backend: backend{p}, Incidents: p.guard, Manifests: manifests.In(p.dir.Path()),
		Events: &p.status.events, TLS: p.tls.Config(), Tracing: p.status.telemetry.TraceGRPC(), Log: p.log,
	})
	p.tasks = append(p.tasks,
		func(ctx context.Context) error {
			return server.Serve(ctx, limitConnections(grpcListener, maxAdminConnections))
		},
		func(ctx context.Context) error {
			return p.serveMetrics(ctx, limitConnections(metricsListener, maxAdminConnections))
		})
	p.background(p.reportUpstreams)
	return p.announce(grpcListener.Addr(), metricsListener.Addr())
}

func (p *Proxy) closeTelemetry() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := p.status.telemetry.Close(ctx); err != nil {
		p.log.Warn("the last traces were not sent", "error", err)
	}
}

// announce lets commands find this pawl.
func (p *Proxy) announce(grpc, metrics net.Addr) error {
	config := p.Kubeconfig()
	cluster := config.Clusters[config.Contexts[config.CurrentContext].Cluster]
	record := statedir.Record{
		PID: os.Getpid(), Started: time.Now(), Server: cluster.Server, GRPC: dialable(grpc), Metrics: dialable(metrics),
		CA: string(cluster.CertificateAuthorityData), ServerName: cluster.TLSServerName, Ledger: filepath.Base(p.ledgerPath),
	}
	withdraw, err := p.dir.Announce(record)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, withdraw)
	p.background(func(context.Context) {
		p.log.Info("pawl is serving", "url", record.Server, "grpc", record.GRPC, "metrics", record.Metrics,
			"stateDir", p.dir.Path(), "observe", p.config.Observe, "version", telemetry.Version())
	})
	return nil
}

func (p *Proxy) serveMetrics(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           p.status.telemetry.Handler(p.ready, p.config.Profiling),
		ReadHeaderTimeout: probeTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ready says why clients should go elsewhere. A fence is no reason: they must reach its 503.
func (p *Proxy) ready() error {
	select {
	case <-p.draining:
		return errDraining
	default:
	}
	if !p.upstreams.Healthy() {
		return errors.New("pawl can reach no healthy upstream")
	}
	return nil
}

// reportUpstreams publishes changes of health until ctx ends.
func (p *Proxy) reportUpstreams(ctx context.Context) {
	tick := time.NewTicker(upstreamPollInterval)
	defer tick.Stop()
	wasHealthy := map[string]bool{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for _, u := range p.upstreams.Status() {
			unchecked := !u.Healthy && u.Problem == ""
			if was, known := wasHealthy[u.URL]; unchecked || known && was == u.Healthy {
				continue
			}
			wasHealthy[u.URL] = u.Healthy
			event := &pawlv1.Event{Type: "UpstreamHealthy", Upstream: u.URL, Message: u.URL + " is healthy"}
			if !u.Healthy {
				event.Type, event.Message = "UpstreamUnhealthy", u.URL+" is unhealthy: "+u.Problem
			}
			p.status.events.Publish(event)
		}
	}
}
