package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

func kubeconfigFor(server, user string) string {
	return fmt.Sprintf(`
current-context: staging
contexts: [{name: staging, context: {cluster: c, user: u, namespace: team}}]
clusters: [{name: c, cluster: {server: %q}}]
users: [{name: u, user: {%s}}]
`, server, user)
}

func TestABadKubeconfigGetsItsCauseAndAFix(t *testing.T) {
	good := kubeconfigFor("https://127.0.0.1:1", "token: t")
	for name, tc := range map[string]struct{ content, flag, want string }{
		"none":            {want: "found no cluster"},
		"missing":         {flag: "--kubeconfig=absent", want: "kubeconfig absent does not exist; name another"},
		"directory":       {flag: "--kubeconfig=.", want: "is a directory; fix the file"},
		"not YAML":        {content: "clusters: [\n\t{", want: "error loading config file"},
		"unknown context": {content: good, flag: "--context=prod", want: `no context "prod"; pass --context with one of: staging`},
		"no context":      {content: strings.Replace(good, "current-context: staging", "", 1), want: "no current context"},
		"unknown cluster": {content: strings.Replace(good, "cluster: c,", "cluster: d,", 1), want: `cluster "d"`},
		"unknown user":    {content: strings.Replace(good, "user: u,", "user: v,", 1), want: `user "v"`},
		"missing key":     {content: kubeconfigFor("https://127.0.0.1:1", "client-certificate: a.crt, client-key: a.key"), want: "a.crt"},
		"broken key":      {content: kubeconfigFor("https://127.0.0.1:1", "client-certificate-data: YQ==, client-key-data: YQ=="), want: "PEM"},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			if tc.content != "" {
				writeFile(t, "config", tc.content)
			}
			pawl(t, strings.Fields("kubeconfig "+tc.flag)...).wantOneLine(t, exitFailure, tc.want)
		})
	}
}

// announce pretends that a pawl for the cluster at upstream serves at server.
func announce(t *testing.T, upstream, server string) *statedir.Dir {
	dir := must(statedir.Open(must(statedir.Default(upstream))))
	t.Cleanup(must(dir.Announce(statedir.Record{Server: server, CA: "the CA"})))
	return dir
}

func TestCommandsFindThePawlOfTheirCluster(t *testing.T) {
	isolate(t)
	pawl(t, "status").wantOneLine(t, exitFailure, "--state-dir")
	dir := announce(t, "https://a.example", "https://127.0.0.1:7001")
	wantDir := func(when string) {
		t.Helper()
		if got, err := (&stateFlags{}).path(); got != dir.Path() {
			t.Errorf("%s: got %q (%v), want %s", when, got, err, dir.Path())
		}
	}
	wantDir("without a kubeconfig")

	writeFile(t, "config", kubeconfigFor("https://b.example", "token: t"))
	pawl(t, "mode", "observe").wantOneLine(t, exitFailure, "one for another cluster answers to --state-dir "+dir.Path())

	announce(t, "https://b.example", "https://127.0.0.1:7002")
	for _, server := range []string{"https://a.example", "https://127.0.0.1:7001"} {
		writeFile(t, "config", kubeconfigFor(server, "token: t"))
		wantDir("with a kubeconfig for " + server)
	}
}

func TestKubeconfigKeepsTheClientsOwnCredential(t *testing.T) {
	home := isolate(t)
	writeFile(t, "token", "t")
	writeFile(t, "config", kubeconfigFor("https://a.example", "tokenFile: token"))
	dir := announce(t, "https://a.example", "https://127.0.0.1:7001")
	for flags, want := range map[string]string{
		"": "https://127.0.0.1:7001 the CA team " + filepath.Join(home, "token"),
		"--in-cluster --url=https://pawl.pawl.svc": "https://pawl.pawl.svc the CA  " + serviceAccountToken,
	} {
		config := must(clientcmd.Load([]byte(pawl(t, strings.Fields("kubeconfig "+flags)...).stdout)))
		context := config.Contexts[config.CurrentContext]
		cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
		if got := fmt.Sprintf("%s %s %s %s%s", cluster.Server, cluster.CertificateAuthorityData, context.Namespace, user.TokenFile, user.Token); got != want {
			t.Errorf("%q: got %q, want %q", flags, got, want)
		}
	}
	writeFile(t, "config", kubeconfigFor("https://127.0.0.1:7001", "token: "+must(dir.OwnerToken())))
	pawl(t, "kubeconfig").wantOneLine(t, exitFailure, "owner token")
}

func TestWritePrivateFollowsALinkAndNarrowsTheMode(t *testing.T) {
	isolate(t)
	writeFile(t, "real", "old")
	if err := errors.Join(os.Chmod("real", 0o644), os.Symlink("real", "link"), writePrivate("link", []byte("new"))); err != nil {
		t.Fatal(err)
	}
	if content, mode := string(must(os.ReadFile("real"))), must(os.Stat("real")).Mode(); content != "new" || mode != 0o600 {
		t.Errorf("got %q with mode %v", content, mode)
	}
}
