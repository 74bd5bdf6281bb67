package doctor

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDiffTemplates(t *testing.T) {
	const restart = `metadata: {annotations: {kubectl.kubernetes.io/restartedAt: noon}}`
	container := func(fields string) string { return "spec: {containers: [{name: c, " + fields + "}]}" }
	for name, c := range map[string]struct {
		before, after string
		want          []string
		restartOnly   bool
	}{
		"nothing":        {before: container("image: a"), after: container("image: a")},
		"equal amounts":  {before: container("resources: {limits: {cpu: 1}}"), after: container("resources: {limits: {cpu: 1000m}}")},
		"a restart":      {"{}", restart, []string{"metadata.annotations[kubectl.kubernetes.io/restartedAt]: - > noon"}, true},
		"a label is not": {"{}", "metadata: {labels: {restartedAt: noon}}", []string{"metadata.labels.restartedAt: - > noon"}, false},
		"a restart and more": {container("image: a"), restart + "\n" + container("image: b"), []string{
			"metadata.annotations[kubectl.kubernetes.io/restartedAt]: - > noon", "spec.containers[c].image: a > b",
		}, false},
		"an insertion moves nothing": {
			before: container("env: [{name: B, value: b}]"), after: container("env: [{name: A, value: a}, {name: B, value: b}]"),
			want: []string{"spec.containers[c].env[A].value: - > a"},
		},
		"order": {
			before: "spec: {initContainers: [{name: a}, {name: b}]}", after: "spec: {initContainers: [{name: b}, {name: a}]}",
			want: []string{`spec.initContainers (order): ["a","b"] > ["b","a"]`},
		},
		"arguments read whole": {
			before: container("args: [a]"), after: container("args: [a, 'b && c']"),
			want: []string{`spec.containers[c].args: ["a"] > ["a","b && c"]`},
		},
		"an empty object": {
			before: "spec: {volumes: [{name: v, emptyDir: {}}]}", after: "spec: {volumes: [{name: v, hostPath: {path: /}}]}",
			want: []string{"spec.volumes[v].emptyDir: {} > -", "spec.volumes[v].hostPath.path: - > /"},
		},
		"repeated names pair by position": {
			before: container("env: [{name: A, value: a}, {name: A, value: b}]"), after: container("env: [{name: A, value: c}, {name: A, value: b}]"),
			want: []string{"spec.containers[c].env[0].value: a > c"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			changes, err := diffTemplates(parse[corev1.PodTemplateSpec](t, c.before), parse[corev1.PodTemplateSpec](t, c.after))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, change := range changes {
				got = append(got, fmt.Sprintf("%s: %s > %s", change.Field, ptr.Deref(change.Old, "-"), ptr.Deref(change.New, "-")))
			}
			expect(t, got, c.want)
			expect(t, restartOnly(changes), c.restartOnly)
		})
	}
}
