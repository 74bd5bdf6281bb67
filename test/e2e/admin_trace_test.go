package e2e

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// traceCollector takes spans over OTLP.
type traceCollector struct {
	collectorpb.UnimplementedTraceServiceServer
	addr string

	mu    sync.Mutex
	spans []*tracepb.Span
}

func startTraceCollector(t *testing.T) *traceCollector {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c, server := &traceCollector{addr: listener.Addr().String()}, grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return c
}

func (c *traceCollector) Export(_ context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *traceCollector) await(t *testing.T, match func(*tracepb.Span) bool) (found *tracepb.Span) {
	t.Helper()
	eventually(t, func(context.Context) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, found = range c.spans {
			if match(found) {
				return nil
			}
		}
		return errors.New("the span has not arrived")
	})
	return found
}

func TestAdminTraceRunsFromTheClientToTheApiserver(t *testing.T) {
	t.Parallel()
	collector := startTraceCollector(t)
	tracing := filepath.Join(t.TempDir(), "tracing.yaml")
	must(t, os.WriteFile(tracing, []byte("apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\nendpoint: "+collector.addr), 0o600))
	c := cluster.New(t, cluster.Options{Flags: []string{"--tracing-config-file=" + tracing}})
	p := pawltest.New(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--cache=none"}, Env: []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + collector.addr, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
	}})

	const traceID, clientSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	connect(t, p.Endpoint, cluster.Admin).succeed(t, rawRequest{
		path:   configMapsIn("default") + "?resourceVersion=0&labelSelector=confidential",
		header: http.Header{"Traceparent": {"00-" + traceID + "-" + clientSpan + "-01"}},
	})
	adminWant(t, p, "status")
	p.Stop() // It must send what it still holds.

	childOf := func(parent string) func(*tracepb.Span) bool {
		return func(s *tracepb.Span) bool {
			return hex.EncodeToString(s.GetTraceId()) == traceID && hex.EncodeToString(s.GetParentSpanId()) == parent
		}
	}
	own := collector.await(t, childOf(clientSpan))
	must(t, lacking(own.String(), "list configmaps", "upgraded"))
	if strings.Contains(own.String(), "confidential") || strings.Contains(own.String(), cluster.Admin.Token) {
		t.Errorf("the span holds the query or the token: %v", own)
	}
	collector.await(t, childOf(hex.EncodeToString(own.GetSpanId())))
	collector.await(t, func(s *tracepb.Span) bool { return s.GetName() == "pawl.v1.StatusService/GetStatus" })
}
