package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// cliUser has a home directory of its own, whose kubeconfig is an administrator's.
type cliUser struct {
	home, kubeconfig, kubectl string
}

func newCLIUser(t *testing.T, of cluster.Endpoint) cliUser {
	t.Helper()
	u := cliUser{home: t.TempDir()}
	u.kubeconfig = u.path("config")
	must(t, of.WriteKubeconfig(u.kubeconfig, cluster.Admin))
	var err error
	u.kubectl, err = cluster.Kubectl(t.Context())
	must(t, err)
	return u
}

func (u cliUser) path(name string) string { return filepath.Join(u.home, name) }

func (u cliUser) env() []string {
	return []string{"HOME=" + u.home, "XDG_STATE_HOME=", "KUBECONFIG=" + u.kubeconfig}
}

func (u cliUser) pawl(t *testing.T, args ...string) pawltest.Result {
	t.Helper()
	result, err := pawltest.Run(t.Context(), u.env(), args...)
	must(t, err)
	return result
}

// start runs pawl until its log, which holds both outputs, says ready.
func (u cliUser) start(t *testing.T, ready string, args ...string) *process.Process {
	t.Helper()
	program, err := pawltest.Binary(t.Context())
	must(t, err)
	p, err := process.Start(filepath.Join(t.TempDir(), "log"), u.env(), program, args...)
	must(t, err)
	t.Cleanup(func() { p.Terminate(time.Minute) })
	awaitLog(t, p, ready)
	return p
}

func awaitLog(t *testing.T, p *process.Process, text string) {
	t.Helper()
	must(t, p.Await(t.Context(), func(context.Context) error { return lacking(p.Log(), text) }))
}

// lacking is an error unless text holds all that is wanted, however it is spaced.
func lacking(text string, wanted ...string) error {
	squeezed := strings.Join(strings.Fields(text), " ")
	for _, want := range wanted {
		if !strings.Contains(squeezed, want) {
			return fmt.Errorf("no %q in:\n%s", want, text)
		}
	}
	return nil
}

func wantOutput(t *testing.T, got pawltest.Result, code int, wanted ...string) {
	t.Helper()
	if err := lacking(got.Stdout+got.Stderr, wanted...); err != nil || got.ExitCode != code {
		t.Errorf("exit code %d, want %d: %v\n%s", got.ExitCode, code, err, got.Stderr)
	}
}

func TestServeRefusesBadInputInOneLine(t *testing.T) {
	t.Parallel()
	var own string
	must(t, process.FreeAddrs(&own))
	u := newCLIUser(t, cluster.Endpoint{URL: "https://" + own})
	before, err := os.ReadFile(u.kubeconfig)
	must(t, err)
	must(t, os.WriteFile(u.path("other"), before, 0o600))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()

	serve := []string{"serve", "--listen=127.0.0.1:0", "--grpc-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--log-level=error"}
	for flags, want := range map[string][]string{
		"--kubeconfig=" + u.path("absent"):              {"does not exist", "--kubeconfig"},
		"--context=prod":                                {`no context "prod"`, "--context"},
		"--listen=" + taken.Addr().String():             {"in use", "--listen"},
		"--grpc-listen=" + taken.Addr().String():        {"in use", "--grpc-listen"},
		"--metrics-listen=" + taken.Addr().String():     {"in use", "--metrics-listen"},
		"--metrics-listen=6446":                         {"--metrics-listen"},
		"--listen=" + own:                               {"itself"},
		"--upstream=ftp://127.0.0.1":                    {"https://HOST:PORT"},
		"--tls-cert-file=a --tls-private-key-file=b":    {"no such file", "--tls-cert-file"},
		"--client-ca-file=" + u.kubeconfig:              {"--client-ca-file"},
		"--state-dir=" + u.kubeconfig:                   {"not a directory", "--state-dir"},
		"--enforce-user=a --observe-user=a":             {"keep one"},
		"--leader-lease=operator":                       {"--leader-lease", "NAMESPACE/NAME"},
		"--leader-lease=ns/a/b":                         {"--leader-lease", "NAMESPACE/NAME"},
		"--write-kubeconfig=" + u.kubeconfig:            {"reads its own cluster from"},
		"--write-kubeconfig=" + u.path("other"):         {`holds the cluster "test"`},
		"--write-kubeconfig=" + u.path("other/beneath"): {"not a directory", "--write-kubeconfig"},
	} {
		got := u.pawl(t, slices.Concat(serve, strings.Fields(flags))...)
		wantOutput(t, got, 1, want...)
		if strings.Count(got.Stderr, "\n") != 1 {
			t.Errorf("%s: want one line, got:\n%s", flags, got.Stderr)
		}
	}
	if after, err := os.ReadFile(u.kubeconfig); err != nil || !slices.Equal(after, before) {
		t.Errorf("the user's kubeconfig changed (%v)", err)
	}
}

func TestRunPassesOnTheExitCode(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, sharedCluster(t).APIServers[0].Endpoint)
	wantOutput(t, u.pawl(t, "run", "--", "no-such-operator"), 127, "was not found")
	wantOutput(t, u.pawl(t, "run", "--", u.kubeconfig), 126, "permission denied")
	wantOutput(t, u.pawl(t, "run", "--", "sh", "-c", "kill -KILL $$"), 128+9)

	got := u.pawl(t, "run", "sh", "-c", `"$0" get namespaces >/dev/null; printf %s "$KUBECONFIG"; exit 7`, u.kubectl)
	if _, err := os.Stat(got.Stdout); got.ExitCode != 7 || got.Stderr != "" || got.Stdout == "" || !os.IsNotExist(err) {
		t.Errorf("got %+v, want code 7, a silent pawl and no kubeconfig left behind (%v)", got, err)
	}
}

func TestRunServesUntilItsCommandHasShutDown(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, sharedCluster(t).APIServers[0].Endpoint)
	const operator = `trap '"$0" get namespace default -o name; exit 3' TERM; echo started; while sleep 0.1; do :; done`
	first := u.start(t, "started", "run", "--", "sh", "-c", operator, u.kubectl)
	second := u.start(t, "started", "run", "--", "sh", "-c", operator, u.kubectl)

	if got := u.pawl(t, "mode", "observe"); strings.Count(got.Stdout, "Mode: observe") != 2 {
		t.Errorf("one command did not reach both pawls: %+v", got)
	}
	wantOutput(t, u.pawl(t, "mode", "enforce", "--user=amdin"), 0, `has not seen the user "amdin"`)
	for _, p := range []*process.Process{first, second} {
		p.Signal(syscall.SIGTERM)
		<-p.Exited()
		wantOutput(t, pawltest.Result{Stdout: p.Log(), ExitCode: p.ExitCode()}, 3, "namespace/default")
	}
	wantOutput(t, u.pawl(t, "status"), 1, "no pawl is running", `"pawl serve"`)
}

func TestKubeconfigCommandKeepsTheClientsRights(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	p := startPawl(t, c.Endpoints()[:1])
	u := newCLIUser(t, c.APIServers[0].Endpoint)
	user := newUser(t, c)
	must(t, c.APIServers[0].WriteKubeconfig(u.kubeconfig, user))
	printed := u.pawl(t, "kubeconfig", "--state-dir", p.StateDir)
	wantOutput(t, printed, 0, p.URL)
	must(t, os.WriteFile(u.kubeconfig, []byte(printed.Stdout), 0o600))

	refusal, _ := process.Command(t.Context(), u.kubectl, "--kubeconfig", u.kubeconfig, "get", "--raw", "/api/v1/secrets").CombinedOutput()
	must(t, lacking(string(refusal), "Forbidden", user.User))
	if info, err := os.Stat(p.OwnerKubeconfig); err != nil || info.Mode() != 0o600 {
		t.Errorf("--write-kubeconfig gave %v (%v), want mode 0600", info, err)
	}
}
