package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/stats"
)

// newTracerProvider returns nil unless an endpoint or the exporter is named: the standard's default, a collector on
// localhost, would fill the log of everybody who has none.
func newTracerProvider() (*sdktrace.TracerProvider, error) {
	exporterName := os.Getenv("OTEL_TRACES_EXPORTER")
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporterName == "none", exporterName == "" && otlpSetting("ENDPOINT") == "":
		return nil, nil
	case exporterName != "" && exporterName != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; use otlp or none", exporterName)
	}
	exporter, err := newExporter()
	if err != nil {
		return nil, err
	}
	// The provider lets the environment's attributes give way to these, so the environment is merged in last.
	service, _ := resource.Merge( // Only schemas can conflict, and these have none.
		resource.NewSchemaless(attribute.String("service.name", "pawl"), attribute.String("service.version", Version())),
		resource.Environment())
	return sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service)), nil
}

// newExporter does not connect: a collector that is down costs only spans.
func newExporter() (sdktrace.SpanExporter, error) {
	switch protocol := otlpSetting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(context.Background())
	case "grpc":
		return otlptracegrpc.New(context.Background())
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; use http/protobuf or grpc", protocol)
	}
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// Trace gives each request a span in its client's trace, and makes that the parent of the apiserver's. Without tracing it
// returns next, and the client's trace headers pass as they are.
func (t *Telemetry) Trace(next http.Handler) http.Handler {
	if t.tracers == nil {
		return next
	}
	tracer := t.tracers.Tracer(module)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var w3c propagation.TraceContext
		ctx, span := tracer.Start(w3c.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), r.Method,
			trace.WithSpanKind(trace.SpanKindServer),
			trace.WithAttributes(attribute.String("http.request.method", r.Method), attribute.String("url.path", r.URL.EscapedPath())))
		defer span.End()
		r = r.WithContext(ctx)
		r.Header = r.Header.Clone()
		w3c.Inject(ctx, propagation.HeaderCarrier(r.Header))
		next.ServeHTTP(w, r)
	})
}

// TraceGRPC traces gRPC calls other than health checks. Without tracing it is nil.
func (t *Telemetry) TraceGRPC() stats.Handler {
	if t.tracers == nil {
		return nil
	}
	return otelgrpc.NewServerHandler(
		otelgrpc.WithTracerProvider(t.tracers), otelgrpc.WithMeterProvider(noop.NewMeterProvider()),
		otelgrpc.WithPropagators(propagation.TraceContext{}), otelgrpc.WithFilter(filters.Not(filters.HealthCheck())))
}
