package main

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// elastic/cloud-on-k8s#5274: an operator restarts onto a stale apiserver and scales a database down.
func TestGuaranteeRestartedOperatorKeepsItsReplicas(t *testing.T) {
	var out strings.Builder
	if err := perform(t.Context(), &out, compare); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	story := regexp.MustCompile(`(?s)Without pawl.*restarts[^\n]*\n[^\n]*reads replicas: 1.*SCALED DOWN to 1 of the 2` +
		`.*With pawl.*restarts[^\n]*\n[^\n]*reads replicas: 2.*untouched: 2 of the 2`)
	if !story.MatchString(out.String()) {
		t.Errorf("the demo does not show both outcomes:\n%s", &out)
	}
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	excerpt := regexp.MustCompile("(?s)```text\n(Without pawl.*?)```").FindSubmatch(readme)
	if excerpt == nil {
		t.Fatal("the README does not show the demo")
	}
	for line := range strings.Lines(regexp.MustCompile(` +\d+\.\ds`).ReplaceAllString(string(excerpt[1]), "")) {
		if !strings.Contains(out.String(), line) {
			t.Errorf("the README shows %q, which the demo does not print", line)
		}
	}
}

// writerFunc lets a test act on what the demo prints.
type writerFunc func(text string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestTheCommandsThatDemoUpPrintsWork(t *testing.T) {
	if _, err := cluster.Kubectl(t.Context()); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	t.Setenv("KUBECACHEDIR", t.TempDir())
	var outputs []string
	user := writerFunc(func(text string) {
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, "  ") {
				out, err := process.Command(ctx, "sh", "-c", line).CombinedOutput()
				if err != nil {
					t.Errorf("%s: %v\n%s", line, err, out)
				}
				outputs = append(outputs, string(out))
			}
			if strings.HasPrefix(line, "Ctrl-C") {
				stop()
			}
		}
	})
	if err := perform(ctx, user, leaveRunning); err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{`"replicas":1`, `"replicas":2`, "kube-system", "127.0.0.1"} {
		if i >= len(outputs) || !strings.Contains(outputs[i], want) {
			t.Fatalf("command %d did not print %s: %q", i+1, want, outputs)
		}
	}
}
