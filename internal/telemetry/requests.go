package telemetry

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/process"
)

// latencyBuckets, in seconds, reach from a cached get to a list that times out.
var latencyBuckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// Request is a finished request.
type Request struct {
	// Verb is Kubernetes' verb, or the method in lower case outside the resource APIs.
	Verb string
	// Resource is empty outside the resource APIs. Clients choose it freely, so only spans hold it.
	Resource schema.GroupResource
	// Served is "forwarded", "upgraded" or "cache".
	Served string
	// Code is 0 if the client left before any answer.
	Code int
	// Duration is zero for a request that stays open, such as a watch.
	Duration time.Duration
}

type requestMetrics struct {
	count     metric.Int64Counter
	duration  metric.Float64Histogram
	failovers metric.Int64Counter
	incidents metric.Int64Counter
	refusals  metric.Int64Counter
	findings  metric.Int64Counter
	waits     metric.Float64Histogram

	// Building labels would cost more than counting, so they are kept. Each part of the key has few values.
	mu     sync.RWMutex
	labels map[requestKind]requestLabels
}

type requestKind struct {
	verb, served string
	code         int
}

type requestLabels struct {
	count    []metric.AddOption
	duration []metric.RecordOption
}

func newRequestMetrics(meter metric.Meter) (*requestMetrics, error) {
	count, countErr := meter.Int64Counter("pawl_requests_total",
		metric.WithDescription("Finished requests, by how they were served."))
	duration, durationErr := meter.Float64Histogram("pawl_request_duration_seconds",
		metric.WithDescription("Time to the end of the answer, for requests that do not stay open."),
		metric.WithExplicitBucketBoundaries(latencyBuckets...))
	failovers, failoversErr := meter.Int64Counter("pawl_failovers_total",
		metric.WithDescription("Requests that left an upstream or a connection for another."))
	incidents, incidentsErr := meter.Int64Counter("pawl_incidents_total",
		metric.WithDescription("Incidents that opened while this pawl ran."))
	refusals, refusalsErr := meter.Int64Counter("pawl_refused_writes_total",
		metric.WithDescription("Writes of old processes that pawl refused, or in observe mode would have."))
	found, foundErr := meter.Int64Counter("pawl_findings_total",
		metric.WithDescription("Faults for which pawl has evidence, as in its report."))
	waits, waitsErr := meter.Float64Histogram("pawl_write_wait_seconds",
		metric.WithDescription("Time for which a guarantee held a write or its answer."),
		metric.WithExplicitBucketBoundaries(latencyBuckets...))
	// increase() misses a series' first value, and one refused delete is worth an alert.
	for _, reason := range []process.Reason{process.Stale, process.Restored, process.Restart} {
		refusals.Add(context.Background(), 0, with("reason", string(reason), "mode", "enforce"))
	}
	for _, kind := range findings.Kinds {
		found.Add(context.Background(), 0, findingLabels(kind, false))
		found.Add(context.Background(), 0, findingLabels(kind, true))
	}
	m := &requestMetrics{
		count: count, duration: duration, failovers: failovers, incidents: incidents, refusals: refusals, findings: found, waits: waits,
		labels: map[requestKind]requestLabels{},
	}
	return m, errors.Join(countErr, durationErr, failoversErr, incidentsErr, refusalsErr, foundErr, waitsErr)
}

// Record counts a request, and describes it in the span that Trace put in ctx.
func (t *Telemetry) Record(ctx context.Context, r Request) {
	kind := requestKind{verb: knownVerb(r.Verb), served: r.Served, code: r.Code}
	labels := t.requests.labelsOf(kind)
	t.requests.count.Add(ctx, 1, labels.count...)
	if r.Duration > 0 {
		t.requests.duration.Record(ctx, r.Duration.Seconds(), labels.duration...)
	}

	span := trace.SpanFromContext(ctx)
	if t.tracers == nil || !span.IsRecording() {
		return
	}
	if !r.Resource.Empty() {
		span.SetName(kind.verb + " " + strings.ToValidUTF8(r.Resource.String(), "?"))
	}
	span.SetAttributes(attribute.String("pawl.served", r.Served), attribute.Int("http.response.status_code", r.Code))
	if r.Code >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, http.StatusText(r.Code))
	}
}

// RecordFailover counts a request that left an upstream.
func (t *Telemetry) RecordFailover(upstream, reason string) {
	t.requests.failovers.Add(context.Background(), 1, with("upstream", upstream, "reason", reason))
}

// RecordIncident counts an incident that has opened.
func (t *Telemetry) RecordIncident(domain string) {
	t.requests.incidents.Add(context.Background(), 1, with("domain", domain))
}

// RecordRefusal counts a write that was refused, or that observe mode let through.
func (t *Telemetry) RecordRefusal(reason string, observed bool) {
	mode := "enforce"
	if observed {
		mode = "observe"
	}
	t.requests.refusals.Add(context.Background(), 1, with("reason", reason, "mode", mode))
}

// RecordFindings counts faults of one kind.
func (t *Telemetry) RecordFindings(kind string, prevented bool, count uint64) {
	t.requests.findings.Add(context.Background(), int64(count), findingLabels(kind, prevented))
}

func findingLabels(kind string, prevented bool) metric.MeasurementOption {
	if prevented {
		return with("kind", kind, "outcome", "prevented")
	}
	return with("kind", kind, "outcome", "happened")
}

// RecordWait counts the time for which a guarantee held a write or its answer.
func (t *Telemetry) RecordWait(guarantee string, waited time.Duration) {
	t.requests.waits.Record(context.Background(), waited.Seconds(), with("guarantee", guarantee))
}

func (m *requestMetrics) labelsOf(kind requestKind) requestLabels {
	m.mu.RLock()
	labels, ok := m.labels[kind]
	m.mu.RUnlock()
	if ok {
		return labels
	}
	labels = requestLabels{
		count:    []metric.AddOption{with("verb", kind.verb, "served", kind.served, "code", strconv.Itoa(kind.code))},
		duration: []metric.RecordOption{with("verb", kind.verb, "served", kind.served)},
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.labels[kind] = labels
	return labels
}

// knownVerb bounds a label that clients choose.
func knownVerb(verb string) string {
	switch verb {
	case "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection":
		return verb
	}
	return "other"
}

// with makes labels of alternating names and values.
func with(pairs ...string) metric.MeasurementOption {
	labels := make([]attribute.KeyValue, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		labels = append(labels, attribute.String(pair[0], strings.ToValidUTF8(pair[1], "?")))
	}
	return metric.WithAttributes(labels...)
}
