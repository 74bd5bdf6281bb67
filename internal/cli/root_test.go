package cli

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type result struct {
	code           int
	stdout, stderr string
}

func pawl(t *testing.T, args ...string) result {
	var stdout, stderr strings.Builder
	code := Main(t.Context(), args, strings.NewReader(""), &stdout, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

// isolate gives the test an empty home directory, outside any cluster.
func isolate(t *testing.T) (home string) {
	home = t.TempDir()
	t.Setenv("XDG_STATE_HOME", filepath.Join(home, "state"))
	t.Setenv("KUBECONFIG", filepath.Join(home, "config"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Chdir(home)
	return home
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (r result) wantOneLine(t *testing.T, code int, text string) {
	t.Helper()
	if r.code != code || r.stdout != "" || strings.Count(r.stderr, "\n") != 1 || !strings.Contains(r.stderr, text) {
		t.Errorf("got %+v, want exit code %d and one line with %q", r, code, text)
	}
}

func TestMistakesInTypingGetOneLineAndExitCode2(t *testing.T) {
	isolate(t)
	for line, want := range map[string]string{
		"stauts":                          `did you mean "pawl status"?`,
		"serve --bogus":                   `unknown flag: --bogus; see "pawl serve --help"`,
		"serve --mode=audit":              "use one of enforce, observe",
		"serve --authorization-ttl=0":     "above zero",
		"serve --cache-memory=512m":       "such as 512Mi",
		"status -n a --server=b:1":        "only one kind",
		"completion csh":                  `see "pawl completion --help"`,
		"serve extra":                     `unexpected argument "extra"`,
		"run":                             "no command to run",
		"version -o xml":                  "use one of table, json, yaml",
		"mode audit":                      "use enforce, observe",
		"mode inherit":                    "inherit with --user",
		"mode enforce --user=":            "--user is empty",
		"status --server=localhost":       "HOST:PORT",
		"kubeconfig --in-cluster --url=x": "https://HOST:PORT",
	} {
		pawl(t, strings.Fields(line)...).wantOneLine(t, exitUsage, want)
	}
}

func TestAFlagOutranksItsVariable(t *testing.T) {
	t.Setenv("PAWL_OUTPUT", "json")
	if got := pawl(t, "version").stdout; !json.Valid([]byte(got)) {
		t.Errorf("PAWL_OUTPUT=json gave %q", got)
	}
	if got := pawl(t, "version", "-o", "yaml").stdout; !strings.Contains(got, "\nversion: ") {
		t.Errorf("-o yaml gave %q", got)
	}
	t.Setenv("PAWL_OUTPUT", "xml")
	pawl(t, "version").wantOneLine(t, exitUsage, "PAWL_OUTPUT")
}

func TestCompletion(t *testing.T) {
	isolate(t)
	writeFile(t, "config", kubeconfigFor("https://127.0.0.1:1", "token: t"))
	for line, want := range map[string]string{
		"completion bash":             "__start_pawl",
		"__complete mode ob":          "observe\n",
		"__complete status -o y":      "yaml\n",
		"__complete run --context st": "staging\n",
	} {
		if got := pawl(t, strings.Fields(line)...); !strings.Contains(got.stdout, want) {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
}

func TestNamesFromClientsStayText(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\x7f\tb\nc"
	outputs := map[string]*bytes.Buffer{}
	for _, output := range []format{formatTable, formatJSON, formatYAML} {
		w := &bytes.Buffer{}
		outputs[string(output)] = w
		answers := []answer[[]*pawlv1.Session]{{from: "here", value: []*pawlv1.Session{{User: hostile}}}}
		if err := printMerged(w, output, "sessions", answers, nil, sessionRow); err != nil {
			t.Fatal(err)
		}
	}
	for _, logFormat := range []string{"text", "json"} {
		w := &bytes.Buffer{}
		outputs[logFormat+" log"] = w
		(&logFlags{format: logFormat, level: "info"}).logger(w).Info("seen", slog.String("user", hostile))
	}
	for name, w := range outputs {
		if got := w.String(); !strings.Contains(got, "[2J") || strings.ContainsAny(got, "\x1b\u009b\u202e\x7f\t") || strings.Contains(got, "b\nc") {
			t.Errorf("%s: got %q", name, got)
		}
	}
	var decoded struct{ Sessions []struct{ User, Pawl string } }
	if err := json.Unmarshal(outputs["json"].Bytes(), &decoded); err != nil || decoded.Sessions[0].User != hostile || decoded.Sessions[0].Pawl != "here" {
		t.Errorf("JSON decodes as %q (%v)", decoded, err)
	}
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/operating.md")))
	for pending := commands(); len(pending) > 0; pending = pending[1:] {
		cmd := pending[0]
		if cmd.Hidden {
			continue
		}
		if !strings.Contains(manual, "pawl "+cmd.CommandPath()) {
			t.Errorf("docs/operating.md lacks pawl %s", cmd.CommandPath())
		}
		if cmd.Name() != "doctor" { // It has a page of its own.
			pending = append(pending, cmd.Commands()...)
		}
		checkFlagsDocumented(t, manual, cmd)
	}
}

func checkFlagsDocumented(t *testing.T, manual string, cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !strings.Contains(manual, "`--"+f.Name+"`") && !strings.Contains(manual, "`--"+f.Name+" ") {
			t.Errorf("docs/operating.md lacks --%s of pawl %s", f.Name, cmd.CommandPath())
		}
	})
}
