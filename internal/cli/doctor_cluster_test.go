package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// doctorBed is a real control plane, and a kubeconfig for it.
type doctorBed struct {
	*cluster.Cluster
	client     kubernetes.Interface
	kubeconfig string
	config     clientcmdapi.Config
}

func TestDoctorOnACluster(t *testing.T) {
	c := cluster.New(t, cluster.Options{})
	server := c.APIServers[0]
	bed := &doctorBed{
		Cluster: c, client: server.Client(cluster.Admin),
		kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), config: server.Kubeconfig(cluster.Admin),
	}
	bed.addContext(t, "test", cluster.Admin, "default")
	t.Setenv("KUBECONFIG", bed.kubeconfig)
	t.Run("rollouts", bed.testRollouts)
	t.Run("probes", bed.testProbes)
	t.Run("errors", bed.testErrors)
}

func (b *doctorBed) testErrors(t *testing.T) {
	b.addContext(t, "expired", cluster.Credential{User: "nobody", Token: "expired"}, "default")
	for line, want := range map[string]string{
		"-n typo":                 `namespace "typo" does not exist`,
		"-n a,b":                  "not the name of a namespace",
		"-o xml":                  "use one of table, json, yaml",
		"--context nowhere":       `no context "nowhere"`,
		"--context expired":       "Unauthorized",
		"--kubeconfig /not/there": "does not exist",
		"extra":                   "unexpected argument",
	} {
		for _, report := range []string{"rollouts", "probes"} {
			code, stdout, stderr := doctorRun(t, report+" "+line)
			if code != exitTrouble || stdout != "" || !strings.Contains(stderr, want) {
				t.Errorf("%s %s: exit %d, stdout %q, stderr %q; want exit 2 and only the error %q", report, line, code, stdout, stderr, want)
			}
		}
	}
	// One cluster that cannot be read does not cost the report on the other.
	doctorExpect(t, "probes --context test --context expired", exitTrouble, "probed pods (context test)", "the whole cluster (context expired)")
}

func (b *doctorBed) addContext(t *testing.T, name string, as cluster.Credential, namespace string) {
	t.Helper()
	b.config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: as.Token}
	b.config.Contexts[name] = &clientcmdapi.Context{Cluster: "test", AuthInfo: name, Namespace: namespace}
	doctorOK(t, clientcmd.WriteToFile(b.config, b.kubeconfig))
}

// addLimitedContext adds a context whose user may list only the named resources, in one namespace.
func (b *doctorBed) addLimitedContext(t *testing.T, name, namespace string, core, apps []string) {
	t.Helper()
	user := cluster.User(len(b.config.Contexts))
	for group, resources := range map[string][]string{"": core, "apps": apps} {
		if len(resources) > 0 {
			_, err := b.Grant(t.Context(), user, namespace, cluster.Rule("list", group, resources...))
			doctorOK(t, err)
		}
	}
	b.addContext(t, name, user, namespace)
}

func (b *doctorBed) addNamespace(t *testing.T, name string) {
	t.Helper()
	doctorCreate(t, b.client.CoreV1().Namespaces().Create, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func doctorCreate[T any](t *testing.T, create func(context.Context, T, metav1.CreateOptions) (T, error), object T) T {
	t.Helper()
	created, err := create(t.Context(), object, metav1.CreateOptions{})
	doctorOK(t, err)
	return created
}

func doctorOK(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func doctorRun(t *testing.T, line string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	code = execute(t.Context(), newRoot(newDoctorCommand()), strings.Fields("doctor "+line), &out, &errOut)
	return code, out.String(), errOut.String()
}

// doctorExpect checks the exit code, and that the output has each phrase, whatever the width of its columns.
func doctorExpect(t *testing.T, line string, wantCode int, phrases ...string) {
	t.Helper()
	code, stdout, stderr := doctorRun(t, line)
	t.Logf("$ pawl doctor %s\n%s%s", line, stdout, stderr)
	if code != wantCode {
		t.Errorf("exit %d, want %d", code, wantCode)
	}
	if strings.ContainsAny(stdout, "\x1b\a\u009b") {
		t.Error("the output has a terminal escape")
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(stdout), " "), phrase) {
			t.Errorf("the output lacks %q", phrase)
		}
	}
}

func doctorReport[T any](t *testing.T, line string) (report T) {
	t.Helper()
	_, stdout, stderr := doctorRun(t, line+" -o json")
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatalf("%s: %v\n%s", line, err, stderr)
	}
	return report
}

// doctorAwait waits until observe returns want.
func doctorAwait(t *testing.T, want string, observe func() string) {
	t.Helper()
	doctorOK(t, process.Poll(t.Context(), func(context.Context) error {
		if got := observe(); got != want {
			return fmt.Errorf("got\n%s\nwant\n%s", got, want)
		}
		return nil
	}))
}
