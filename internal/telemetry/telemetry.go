// Package telemetry reports what pawl does through OpenTelemetry: metrics for Prometheus, and traces over OTLP.
// Neither ever holds a token, a query or an object's content. Nothing here is global, so proxies can share a process.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"
	"runtime/debug"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const (
	module = "github.com/pawl-proxy/pawl"

	// maxSeries bounds each metric. Further label values are summed under otel_metric_overflow.
	maxSeries = 2000
)

// Telemetry is one proxy's metrics and traces.
type Telemetry struct {
	registry *prometheus.Registry
	meters   *sdkmetric.MeterProvider
	tracers  *sdktrace.TracerProvider // Nil unless the environment asks for traces.
	requests *requestMetrics
}

// New starts tracing if the OTEL_* variables ask for it. Each scrape calls status. The caller must Close the result.
func New(status func() *pawlv1.GetStatusResponse) (*Telemetry, error) {
	t := &Telemetry{registry: prometheus.NewRegistry()}
	t.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(
		otelprometheus.WithRegisterer(t.registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("cannot export metrics: %w", err)
	}
	t.meters = sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(exporter), sdkmetric.WithCardinalityLimit(maxSeries), sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter))
	meter := t.meters.Meter(module)
	if t.requests, err = newRequestMetrics(meter); err != nil {
		return nil, err
	}
	if err := observeStatus(meter, status); err != nil {
		return nil, err
	}
	if t.tracers, err = newTracerProvider(); err != nil {
		return nil, err
	}
	return t, nil
}

// Close sends the remaining spans, for as long as ctx allows.
func (t *Telemetry) Close(ctx context.Context) error {
	err := t.meters.Shutdown(ctx)
	if t.tracers != nil {
		err = errors.Join(err, t.tracers.Shutdown(ctx))
	}
	return err
}

// Handler serves /metrics, /livez and /readyz, and /debug/pprof if profiling. ready says why pawl is not ready.
func (t *Telemetry) Handler(ready func() error, profiling bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(t.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.Handle("GET /livez", healthHandler(func() error { return nil }))
	mux.Handle("GET /readyz", healthHandler(ready))
	if profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func healthHandler(problem func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := problem(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// Version is pawl's version as the go command stamped it: a tag, or a commit's date and hash.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range slices.Concat([]*debug.Module{&info.Main}, info.Deps) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
