//go:build clients && linux

package deploy

import (
	"bytes"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// TestChart takes one cluster through the life of a release with the default rights. The rollback comes last.
func TestChart(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	r := &release{site: s, namespace: s.newNamespace(t, "pawl-system")}
	s.helm(t, "install", "pawl", chart, "-n", r.namespace)
	r.runJob(t)
	r.startReplicas(t, 2)
	operator := r.addClient(t, "operators")
	exported := exports{}

	t.Run("pawl may read nothing", func(t *testing.T) {
		own := s.balancer.Client(need(s.ServiceAccount(t.Context(), r.namespace, "pawl"))(t))
		_, secretErr := own.CoreV1().Secrets(r.namespace).Get(t.Context(), "pawl-tls", metav1.GetOptions{})
		_, listErr := own.CoreV1().ConfigMaps(operator.namespace).List(t.Context(), metav1.ListOptions{})
		_, leaseErr := own.CoordinationV1().Leases(r.namespace).Get(t.Context(), "other", metav1.GetOptions{})
		if !apierrors.IsForbidden(secretErr) || !apierrors.IsForbidden(listErr) || !apierrors.IsForbidden(leaseErr) {
			t.Errorf("got %v, %v and %v, want three refusals", secretErr, listErr, leaseErr)
		}
	})
	t.Run("each replica has a heartbeat", func(t *testing.T) { r.testHeartbeats(t) })
	t.Run("operators start fresh", func(t *testing.T) { r.testRecipes(t, operator) })
	t.Run("watches stay live", func(t *testing.T) { r.testLiveWatch(t, operator, exported) })
	t.Run("a sidecar guards writes", func(t *testing.T) { s.testSidecarGuardsWrites(t, exported) })
	t.Run("a watcher that may not list passes unprotected", func(t *testing.T) {
		watcher := cluster.User(2)
		need(s.Grant(t.Context(), watcher, operator.namespace, cluster.Rule("watch", "", "services")))(t)
		need(r.client(r.replicas[0], watcher).CoreV1().Services(operator.namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"}))(t).Stop()
	})
	t.Run("a rollback fences", func(t *testing.T) { r.testRollback(t, operator, exported) })
	t.Run("alerts and dashboard name real metrics", func(t *testing.T) { exported.check(t) })
}

// A client is a service account that may do anything to the ConfigMaps and Leases of its namespace.
type client struct {
	cluster.Credential
	namespace string
}

// addClient makes a namespace for an operator, and upgrades the release to serve it.
func (r *release) addClient(t *testing.T, namespace string) client {
	t.Helper()
	r.newNamespace(t, namespace)
	r.helm(t, "upgrade", "pawl", chart, "-n", r.namespace, "--set=clientNamespaces={"+namespace+"}")
	r.runJob(t)
	if !bytes.Equal(r.ca(t, namespace), r.service.CA) || !bytes.Equal(r.ca(t, r.namespace), r.service.CA) {
		t.Fatal("the upgrade replaced the CA")
	}
	c := client{need(r.ServiceAccount(t.Context(), namespace, "client"))(t), namespace}
	need(r.Grant(t.Context(), c.Credential, namespace, cluster.Rule("*", "", "configmaps"), cluster.Rule("*", "coordination.k8s.io", "leases")))(t)
	return c
}
