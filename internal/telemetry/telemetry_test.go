package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func start(tb testing.TB, status *pawlv1.GetStatusResponse) *Telemetry {
	tb.Helper()
	t, err := New(func() *pawlv1.GetStatusResponse { return status })
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = t.Close(context.Background()) })
	return t
}

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func scrape(t *Telemetry) string { return get(t.Handler(nil, false), "/metrics").Body.String() }

func TestMetricsKeepTheirNames(t *testing.T) {
	lag := durationpb.New(1500 * time.Millisecond)
	tel := start(t, &pawlv1.GetStatusResponse{
		Version: "v1", Mode: pawlv1.Mode_MODE_OBSERVE, Sessions: 3, Reads: &pawlv1.ReadCounts{WouldUpgrade: 4, Stale: 5},
		Upstreams:            []*pawlv1.Upstream{{Url: "a", Healthy: true, Lag: lag, ResourceLags: []*pawlv1.ResourceLag{{Resource: "pods", Lag: lag}}}},
		FeedMoves:            []*pawlv1.FeedMoves{{Reason: "lagging", Count: 6}},
		UnprotectedResources: []*pawlv1.UnprotectedResource{{Resource: "odd\xff", Reason: "opaque", Requests: 7}},
		MissingPermissions:   []*pawlv1.MissingPermission{{}},
		Cache:                &pawlv1.CacheStatus{Bytes: 8, LimitBytes: 9},
		Rollbacks: &pawlv1.RollbackStatus{ChecksPassed: 10, ChecksFailed: 11, LedgerProblem: "full", Domains: []*pawlv1.Domain{
			{Name: "core", OpenIncident: 3, Poisoned: []string{"a", "b"}, LastCheck: timestamppb.New(time.Unix(12, 0)), Rescue: &pawlv1.Rescue{Saved: 13}},
			{Name: "sound"},
		}},
	})
	tel.Record(t.Context(), Request{Verb: "list", Served: "upgraded", Code: 200, Duration: time.Second})
	tel.Record(t.Context(), Request{Verb: "invented", Served: "forwarded", Code: 405})
	tel.RecordFailover("a", "slow")
	tel.RecordIncident("core")

	metrics := scrape(tel)
	for _, want := range []string{
		`pawl_requests_total{code="200",served="upgraded",verb="list"} 1`,
		`pawl_requests_total{code="405",served="forwarded",verb="other"} 1`,
		`pawl_request_duration_seconds_sum{served="upgraded",verb="list"} 1`,
		`pawl_failovers_total{reason="slow",upstream="a"} 1`,
		`pawl_info{mode="observe",version="v1"} 1`,
		`pawl_sessions 3`,
		`pawl_would_upgrade_reads_total 4`,
		`pawl_stale_reads_total 5`,
		`pawl_upstream_healthy{upstream="a"} 1`,
		`pawl_upstream_lag_seconds{upstream="a"} 1.5`,
		`pawl_resource_lag_seconds{resource="pods",upstream="a"} 1.5`,
		`pawl_feed_moves_total{reason="lagging"} 6`,
		`pawl_unprotected_requests_total{reason="opaque",resource="odd?"} 7`,
		`pawl_missing_permissions 1`,
		`pawl_incidents_total{domain="core"} 1`,
		`pawl_incident_open{domain="core"} 1`,
		`pawl_poisoned_upstreams{domain="core"} 2`,
		`pawl_rescue_running{domain="core"} 1`,
		`pawl_rescue_running{domain="sound"} 0`,
		`pawl_rescued_objects{domain="core"} 13`,
		`pawl_refused_writes_total{mode="enforce",reason="restored"} 0`,
		`pawl_last_check_timestamp_seconds{domain="core"} 12`,
		`pawl_rollback_checks_total{result="passed"} 10`,
		`pawl_rollback_checks_total{result="failed"} 11`,
		`pawl_ledger_healthy 0`,
		`pawl_heartbeat_healthy 1`,
		`pawl_cache_bytes 8`,
		`pawl_cache_limit_bytes 9`,
	} {
		if !strings.Contains(metrics, "\n"+want+"\n") {
			t.Errorf("missing %s", want)
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operating.md")
	if err != nil {
		t.Fatal(err)
	}
	names := []string{"pawl_requests_total", "pawl_request_duration_seconds", "pawl_failovers_total", "pawl_incidents_total"}
	for _, m := range statusMetrics {
		names = append(names, m.name)
	}
	for _, name := range names {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/operating.md lacks %s", name)
		}
	}
}

func TestSeriesAreBounded(t *testing.T) {
	tel := start(t, nil)
	for i := range maxSeries + 10 {
		tel.RecordFailover(fmt.Sprint(i), "slow")
	}
	if got := strings.Count(scrape(tel), "\npawl_failovers_total{"); got != maxSeries {
		t.Errorf("got %d series, want %d", got, maxSeries)
	}
}

func TestOnlyReadinessDependsOnUpstreamsAndProfilingIsOptional(t *testing.T) {
	tel := start(t, nil)
	unready := tel.Handler(func() error { return errors.New("no upstream") }, false)
	for path, want := range map[string]int{"/livez": 200, "/readyz": 503, "/debug/pprof/": 404} {
		if got := get(unready, path).Code; got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
	if got := get(tel.Handler(nil, true), "/debug/pprof/heap").Code; got != http.StatusOK {
		t.Errorf("with profiling, the heap profile gives %d", got)
	}
}

func TestTheEnvironmentDecidesOnTracing(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for environment, want := range map[string]string{
		"":       "off",
		endpoint: "on",
		endpoint + "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": "on",
		endpoint + "OTEL_SDK_DISABLED=TRUE":                  "off",
		endpoint + "OTEL_TRACES_EXPORTER=none":               "off",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":   "use http/protobuf or grpc",
		"OTEL_TRACES_EXPORTER=zipkin":                        "use otlp or none",
	} {
		t.Run(environment, func(t *testing.T) {
			for setting := range strings.FieldsSeq(environment) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			got := "off"
			if provider, err := newTracerProvider(); err != nil {
				got = err.Error()
			} else if provider != nil {
				got = "on"
				_ = provider.Shutdown(t.Context())
			}
			if !strings.HasSuffix(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func BenchmarkRecord(b *testing.B) {
	tel := start(b, nil)
	b.ReportAllocs()
	for b.Loop() {
		tel.Record(b.Context(), Request{Verb: "get", Served: "forwarded", Code: 200, Duration: time.Millisecond})
	}
}
