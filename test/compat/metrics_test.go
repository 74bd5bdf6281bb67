package compat

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/telemetry"
)

var (
	typeLine   = regexp.MustCompile(`(?m)^# TYPE (pawl_\w+) (\w+)$`)
	seriesLine = regexp.MustCompile(`(?m)^(pawl_\w+)\{(.*)\}`)
	label      = regexp.MustCompile(`(\w+)="[^"]*"`)
)

// metricNames returns pawl's own metrics, with their types and the names of their labels.
func metricNames(t *testing.T) (names []string) {
	page := scrape(t)
	for _, line := range typeLine.FindAllStringSubmatch(page, -1) {
		names = append(names, "metric "+line[1]+" "+line[2])
	}
	for _, line := range seriesLine.FindAllStringSubmatch(page, -1) {
		for _, pair := range label.FindAllStringSubmatch(line[2], -1) {
			names = append(names, "label "+line[1]+" "+pair[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// scrape makes one of everything happen first, because a metric with no series is not served.
func scrape(t *testing.T) string {
	status := &pawlv1.GetStatusResponse{}
	populate(status.ProtoReflect())
	metrics, err := telemetry.New(func() *pawlv1.GetStatusResponse { return status })
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = metrics.Close(t.Context()) }()
	metrics.Record(t.Context(), telemetry.Request{Verb: "get", Served: "cache", Code: http.StatusOK, Duration: time.Second})
	metrics.RecordFailover("upstream", "reason")
	metrics.RecordIncident("core")

	answer := httptest.NewRecorder()
	metrics.Handler(nil, false).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if page := answer.Body.String(); !strings.Contains(page, "pawl_") {
		t.Fatalf("/metrics gives %d: %s", answer.Code, page)
	}
	return answer.Body.String()
}

// populate sets each message within a message, and gives each list of messages one.
func populate(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Message() == nil, field.IsMap():
		case field.IsList():
			populate(m.Mutable(field).List().AppendMutable().Message())
		default:
			populate(m.Mutable(field).Message())
		}
	}
}
