//go:build clients && linux

package deploy

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"
)

const alertsFile, dashboardFile = chart + "/files/alerts.yaml", chart + "/files/dashboard.json"

// A query is PromQL, and the text that shows its labels.
type query struct{ expr, shown string }

func alerts(t *testing.T) map[string]query {
	t.Helper()
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
	must(t, yaml.Unmarshal(need(os.ReadFile(alertsFile))(t), &file))
	queries := map[string]query{}
	for _, rule := range file.Groups[0].Rules {
		queries[rule.Alert] = query{rule.Expr, fmt.Sprint(rule.Annotations)}
	}
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var file struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, yaml.Unmarshal(need(os.ReadFile(dashboardFile))(t), &file))
	for _, panel := range file.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h").Replace(target.Expr), target.LegendFormat})
		}
	}
	return queries
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	need(run(t, "", "promtool", "test", "rules", "testdata/alerts_test.yaml"))(t)
	cases := string(need(os.ReadFile("testdata/alerts_test.yaml"))(t))
	for name := range alerts(t) {
		if !strings.Contains(cases, `ALERTS{alertname="`+name+`"`) {
			t.Errorf("no test fires %s", name)
		}
	}
}

func TestDashboardIsPromQL(t *testing.T) {
	t.Parallel()
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, q := range dashboardQueries(t) {
		rules = fmt.Appendf(rules, "  - {record: query_%d, expr: %q}\n", i, q.expr)
	}
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"rules.yaml": string(rules)})
	need(run(t, "", "promtool", "check", "rules", filepath.Join(dir, "rules.yaml")))(t)
}

// exports has the labels of each metric that a running pawl has shown.
type exports map[string]sets.Set[string]

var (
	seriesPattern  = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	metricPattern  = regexp.MustCompile(`\b(?:pawl|go|process)_\w+`)
	matcherPattern = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`)
	// Labels that a query groups or joins by, or that a legend or an annotation shows.
	listPattern = regexp.MustCompile(`(?:by|without|on) \(([\w, ]+)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

func (c *container) metrics(t *testing.T) string {
	t.Helper()
	return need(get(t.Context(), c.addr(t, "pawl-metrics"), "/metrics"))(t)
}

func (e exports) add(t *testing.T, from *container) {
	t.Helper()
	for _, series := range seriesPattern.FindAllStringSubmatch(from.metrics(t), -1) {
		e[series[1]] = e[series[1]].Union(labelsIn(series[2]))
	}
}

func labelsIn(text string) sets.Set[string] {
	names := sets.New[string]()
	for _, match := range slices.Concat(matcherPattern.FindAllStringSubmatch(text, -1), listPattern.FindAllStringSubmatch(text, -1)) {
		names.Insert(strings.Split(strings.Join(match[1:], ""), ", ")...)
	}
	return names
}

func (e exports) check(t *testing.T) {
	for _, q := range slices.AppendSeq(dashboardQueries(t), maps.Values(alerts(t))) {
		known := sets.New("job", "instance", "namespace", "pod") // Prometheus adds these.
		for _, metric := range metricPattern.FindAllString(q.expr, -1) {
			if e[metric] == nil {
				t.Errorf("pawl does not export %s", metric)
			}
			known = known.Union(e[metric])
		}
		if unknown := labelsIn(q.expr + q.shown).Difference(known); unknown.Len() > 0 {
			t.Errorf("%s has no labels %v", q.expr, sets.List(unknown))
		}
	}
}

// testServiceMonitor follows the ServiceMonitor as the Prometheus Operator would.
func (r *release) testServiceMonitor(t *testing.T) {
	var monitor struct {
		Spec struct {
			JobLabel  string
			Selector  metav1.LabelSelector
			Endpoints []struct{ Port, Path string }
		}
	}
	must(t, yaml.Unmarshal([]byte(r.kubectl(t, "", "get", "servicemonitor/pawl", "-n", r.namespace, "-o=json")), &monitor))
	selector := metav1.ListOptions{LabelSelector: labels.FormatLabels(monitor.Spec.Selector.MatchLabels)}
	services := need(r.admin.CoreV1().Services(r.namespace).List(t.Context(), selector))(t).Items
	if len(services) != 1 || services[0].Labels[monitor.Spec.JobLabel] != "pawl" {
		t.Fatalf("it selects %v, want one Service of the job pawl", services)
	}
	var scraped string
	for _, port := range services[0].Spec.Ports {
		if endpoint := monitor.Spec.Endpoints[0]; port.Name == endpoint.Port {
			scraped = need(get(t.Context(), r.replicas[0].addr(t, port.TargetPort.StrVal), endpoint.Path))(t)
		}
	}
	if !strings.Contains(scraped, "pawl_info") {
		t.Errorf("it scrapes %q", scraped)
	}
}
