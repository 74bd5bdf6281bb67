//go:build clients

package clients

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// shippedKubeconfigs returns the chart's kubeconfig and the one that pawl writes for a pod, both for the stage's pawls.
func (s *stage) shippedKubeconfigs(t *testing.T, dir string) map[string]string {
	t.Helper()
	ca := filepath.Join(dir, "ca.crt")
	must(t, os.WriteFile(ca, s.Service.CA, 0o600))
	printed, err := pawltest.Run(t.Context(), nil, "kubeconfig", "--in-cluster", "--url", s.Service.URL, "--certificate-authority", ca)
	must(t, err)
	var chart corev1.ConfigMap
	must(t, yaml.Unmarshal([]byte(runner(t, s.Service.Endpoint, "helm")("template", "pawl", "../../deploy/helm/pawl", "--kube-version=1.34.0",
		"--namespace=pawl-system", "--set=clientNamespaces={databases}", "--show-only=templates/kubeconfig.yaml")), &chart))
	return map[string]string{
		"pawl": printed.Stdout, "chart": strings.Replace(chart.Data["kubeconfig"], "https://pawl.pawl-system.svc:6444", s.Service.URL, 1),
	}
}

// The new token is another user's, so that a client shows which one it sends.
func (s *stage) testRotation(t *testing.T, _ string) {
	dir, before, after := t.TempDir(), cluster.User(1), cluster.User(2)
	token := filepath.Join(dir, "token")
	must(t, os.WriteFile(token, []byte(before.Token), 0o600))
	poll := func(name, kubeconfig, program, script string) *process.Process {
		path := filepath.Join(dir, name+"-"+program)
		must(t, os.WriteFile(path, []byte(strings.ReplaceAll(kubeconfig, "/var/run/secrets/kubernetes.io/serviceaccount/token", token)), 0o600))
		p, err := process.Start(path+".log", []string{"KUBECONFIG=" + path}, program, script)
		must(t, err)
		t.Cleanup(p.Kill)
		awaitOutput(t, p, before.User)
		return p
	}
	shipped := s.shippedKubeconfigs(t, dir)
	unaided := poll("unaided", withTokenFileAlone(t, shipped["pawl"]), "python3", "python/poll.py")
	var clients []*process.Process
	for name, kubeconfig := range shipped {
		clients = append(clients, poll(name, kubeconfig, "python3", "python/poll.py"), poll(name, kubeconfig, "node", "javascript/poll.js"))
	}
	must(t, os.WriteFile(token+".new", []byte(after.Token), 0o600))
	must(t, os.Rename(token+".new", token))
	for _, p := range clients {
		awaitOutput(t, p, before.User, after.User)
	}
	expect(t, unaided.Log(), before.User+"\n")
}

// withTokenFileAlone returns a kubeconfig that is enough for Go clients.
func withTokenFileAlone(t *testing.T, kubeconfig string) string {
	t.Helper()
	config, err := clientcmd.Load([]byte(kubeconfig))
	must(t, err)
	for _, user := range config.AuthInfos {
		user.Exec = nil
	}
	plain, err := clientcmd.Write(*config)
	must(t, err)
	return string(plain)
}
