package checklist

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func differences(t *testing.T, lost, now string, hide bool) (lines []string) {
	t.Helper()
	fields, _, err := compareFields([]byte(lost), []byte(now), hide)
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range fields {
		lines = append(lines, field.GetPath()+": "+field.GetLost()+" -> "+field.GetNow())
	}
	return lines
}

func TestFieldsThatDiffer(t *testing.T) {
	for name, c := range map[string]struct {
		lost, now string
		want      []string
	}{
		"leaves": {
			`{"spec": {"replicas": 1, "new": "<a>", "big": 9007199254740993}}`, `{"spec": {"replicas": 3, "old": false, "big": 9007199254740992}}`,
			[]string{"spec.big: 9007199254740993 -> 9007199254740992", `spec.new: "<a>" -> `, "spec.old:  -> false", "spec.replicas: 1 -> 3"},
		},
		"what nobody puts back": {
			`{"kind": "A", "status": {"ready": 1}, "metadata": {"uid": "a", "generation": 2, "annotations": {"deployment.kubernetes.io/revision": "2"}}}`,
			`{"metadata": {"uid": "b", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}}`, nil,
		},
		"empty and absent": {`{"spec": {"a": {}, "b": [], "c": null}}`, `{}`, nil},
		"a key with dots":  {`{"metadata": {"labels": {"a.io/b": "c"}}}`, `{}`, []string{`metadata.labels["a.io/b"]: "c" -> `}},
		"items by name": {
			`{"c": [{"name": "proxy"}, {"name": "web", "image": "2"}]}`, `{"c": [{"name": "web", "image": "1"}]}`,
			[]string{`c[name=proxy]: {"name":"proxy"} -> `, `c[name=web].image: "2" -> "1"`},
		},
		"their order":       {`{"c": [{"name": "a"}, {"name": "b"}]}`, `{"c": [{"name": "b"}, {"name": "a"}]}`, []string{`c[*].name: ["a","b"] -> ["b","a"]`}},
		"items by position": {`{"c": [1, 2]}`, `{"c": [1, 3]}`, []string{"c[1]: 2 -> 3"}},
		"a longer list":     {`{"c": [1, 2]}`, `{"c": [1]}`, []string{"c: [1,2] -> [1]"}},
		"another type":      {`{"c": {"a": 1}}`, `{"c": "a"}`, []string{`c: {"a":1} -> "a"`}},
	} {
		t.Run(name, func(t *testing.T) { equal(t, c.want, differences(t, c.lost, c.now, false)) })
	}
}

func TestNoValueOfASecretIsShown(t *testing.T) {
	secret := func(value string) string {
		return fmt.Sprintf(`{"data": {"key": %[1]q}, "metadata": {"annotations": {
			"kubectl.kubernetes.io/last-applied-configuration": %[1]q, "original": %[1]q}}}`, value)
	}
	equal(t, []string{"data.key: (hidden) -> (hidden)", "metadata.annotations.original: (hidden) -> (hidden)"},
		differences(t, secret("new"), secret("old"), true))
	if _, _, err := compareFields([]byte(`{"data": hunter2}`), []byte(`{}`), true); err == nil || strings.Contains(err.Error(), "'h'") {
		t.Errorf("a damaged copy gave %v", err)
	}
}

func TestLongValuesShowWhereTheyDiffer(t *testing.T) {
	text := func(middle string) string {
		return `{"a": "` + strings.Repeat("é", 5000) + middle + strings.Repeat("é", 5000) + `"}`
	}
	got := differences(t, text("new"), text("old"), false)[0]
	if !strings.Contains(got, "new") || !strings.Contains(got, "old") || len(got) > 3*maxText || !utf8.ValidString(got) {
		t.Errorf("got %q", got)
	}
}

func TestFieldsAreBoundedAndTheRestCounted(t *testing.T) {
	fields, more, err := compareFields([]byte(`{"a": [1`+strings.Repeat(",1", 99)+`]}`), []byte(`{"a": [2`+strings.Repeat(",2", 99)+`]}`), false)
	if err != nil || len(fields) != maxFields || more != 100-maxFields {
		t.Errorf("got %d fields and %d more: %v", len(fields), more, err)
	}
}
