//go:build clients && linux

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// recipes has the Kustomize components of each way to send an operator through pawl.
var recipes = map[string][]string{
	"direct":             nil,
	"sidecar":            {"sidecar"},
	"sidecar-in-cluster": {"sidecar", "sidecar/in-cluster"},
	"service":            {"service"},
	"service-in-cluster": {"service/in-cluster"},
}

// testRecipes starts an operator in each way, while every new connection reaches an apiserver whose watch cache is behind.
func (r *release) testRecipes(t *testing.T, operator client) {
	// As the openssl command in docs/deploying.md, this makes a certificate for 127.0.0.1 that is also the ca.crt.
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	r.createTLSSecret(t, operator.namespace, "pawl-sidecar-tls", cluster.KeyPair{Cert: chain, Key: key}, chain)
	for name, components := range recipes {
		r.kubectl(t, "", "apply", "-k", kustomization(t, name, components), "-n", operator.namespace)
	}
	r.preferFirst(t)
	r.lag(t)
	r.write(t, operator, "unseen")

	for name := range recipes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r.testRecipe(t, operator, name)
		})
	}
}

func (r *release) testRecipe(t *testing.T, operator client, name string) {
	p := r.pods(t, operator.namespace, "recipe="+name, 1)[0]
	if strings.HasPrefix(name, "service") {
		p.route(r.host(), r.service.Endpoint)
	}
	var sidecar *container
	for _, spec := range p.Spec.InitContainers {
		sidecar = p.start(t, &spec)
		sidecar.awaitProbes(t)
	}
	manager := &p.Spec.Containers[0]
	if strings.HasSuffix(name, "in-cluster") {
		manager.Env = append(manager.Env, corev1.EnvVar{Name: "KUBECONFIG"})
	}
	list := p.start(t, manager, "get", "--raw=/api/v1/namespaces/"+operator.namespace+"/configmaps?resourceVersion=0").output(t)
	if fresh, want := strings.Contains(list, `"unseen"`), recipes[name] != nil; fresh != want || manager.Name != "manager" {
		t.Errorf("the container %q read a list that is fresh: %t, want %t", manager.Name, fresh, want)
	}
	who := p.start(t, manager, "auth", "whoami").output(t)
	if want := "system:serviceaccount:" + operator.namespace + ":operator-" + name; !strings.Contains(who, want) {
		t.Errorf("the operator is\n%s\nwant %s", who, want)
	}
	if name == "sidecar" || name == "service" {
		// Only Go clients look beside the token for it.
		if got := p.start(t, manager, "config", "view", "-o=jsonpath={..namespace}").output(t); strings.TrimSpace(got) != operator.namespace {
			t.Errorf("the kubeconfig's namespace is %q, want the pod's", got)
		}
	}
	if sidecar != nil {
		if sessions := sidecar.ask(t, "sessions", "-o=json"); !strings.Contains(sessions.Stdout, "process behind") {
			t.Errorf("the sidecar does not take its callers for one process: %+v", sessions)
		}
	}
}

// kustomization writes what a user would, and returns its directory. more is further lines for it.
func kustomization(t *testing.T, name string, components []string, more ...string) string {
	t.Helper()
	dir, deploy := t.TempDir(), need(filepath.Abs("../../deploy"))(t)
	var paths []string
	for _, component := range components {
		paths = append(paths, need(filepath.Rel(dir, filepath.Join(deploy, component)))(t))
	}
	writeFiles(t, dir, map[string]string{
		"operator.yaml": string(need(os.ReadFile("testdata/operator.yaml"))(t)),
		"kustomization.yaml": fmt.Sprintf(`resources: [operator.yaml]
components: [%s]
nameSuffix: -%s
labels: [{pairs: {recipe: %[2]s}, includeSelectors: true}]
`, strings.Join(paths, ", "), name) + strings.Join(more, "\n"),
	})
	return dir
}
