//go:build clients

package clients

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// testLibrary runs a script that lists and watches.
func (s *stage) testLibrary(interpreter, script string) func(*testing.T, string) {
	return func(t *testing.T, namespace string) {
		configMaps := s.admin.CoreV1().ConfigMaps(namespace)
		create := func(name string) {
			_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			must(t, err)
		}
		create("old")
		direct, proxied := start(t, s.lagging.Endpoint, interpreter, script, namespace), start(t, s.Service.Endpoint, interpreter, script, namespace)
		awaitOutput(t, direct, "LISTED 0")
		awaitOutput(t, proxied, "LISTED 1")

		create("new")
		_, err := configMaps.Patch(t.Context(), "new", types.MergePatchType, []byte(`{"data": {"a": "b"}}`), metav1.PatchOptions{})
		must(t, err)
		must(t, configMaps.Delete(t.Context(), "old", metav1.DeleteOptions{}))
		awaitOutput(t, proxied, "LISTED 1", "ADDED new", "MODIFIED new", "DELETED old")
		awaitOutput(t, direct, "LISTED 0")
	}
}

func (s *stage) testKubectl(t *testing.T, namespace string) {
	program, err := cluster.Kubectl(t.Context())
	must(t, err)
	kubectl, direct := runner(t, s.Service.Endpoint, program, "-n", namespace), runner(t, s.healthy.Endpoint, program, "-n", namespace)

	expect(t, kubectl("apply", "-f", "testdata/configmaps.yaml"), "configmap/one created\nconfigmap/two created\n")
	for _, args := range [][]string{
		{"get", "configmaps", "-o=yaml", "--chunk-size=1"},
		{"describe", "configmap/one"},
		{"api-resources"},
		{"explain", "configmap.data"},
		{"auth", "whoami"},
	} {
		expect(t, kubectl(args...), direct(args...))
	}

	watch := start(t, s.Service.Endpoint, program, "-n", namespace, "get", "configmaps", "--watch", "--output-watch-events",
		`-o=jsonpath={.type} {.object.metadata.name}{"\n"}`)
	awaitOutput(t, watch, "ADDED one", "ADDED two")
	kubectl("label", "configmap/one", "a=b")
	kubectl("wait", "configmap/one", "--for=jsonpath={.metadata.labels.a}=b")
	kubectl("delete", "configmap/two")
	awaitOutput(t, watch, "ADDED one", "ADDED two", "MODIFIED one", "DELETED two")
}

func (s *stage) testHelm(t *testing.T, namespace string) {
	helm := runner(t, s.Service.Endpoint, "helm", "-n", namespace)
	expectGreeting := func(want string) {
		t.Helper()
		stored, err := s.admin.CoreV1().ConfigMaps(namespace).Get(t.Context(), "greeting", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			err = nil
		}
		must(t, err)
		expect(t, stored.Data["text"], want)
	}
	helm("install", "release", "testdata/chart", "--wait", "--set=text=hello")
	expectGreeting("hello")
	helm("upgrade", "release", "testdata/chart", "--wait", "--set=text=goodbye")
	expectGreeting("goodbye")
	helm("rollback", "release")
	expectGreeting("hello")
	expect(t, helm("history", "release"), runner(t, s.healthy.Endpoint, "helm", "-n", namespace)("history", "release"))
	helm("uninstall", "release", "--wait")
	expectGreeting("")
}
