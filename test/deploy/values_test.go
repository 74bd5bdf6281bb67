//go:build clients && linux

package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func TestChartValues(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	for name, test := range map[string]func(*testing.T, *release){
		"gitops": testGitOps, "existing-secret": testExistingSecret, "cert-manager": testCertManager, "everything": testEverything,
		"own-level": testOwnLevelAndConfigMapHeartbeat, "guarded-writes": testGuardedWrites,
	} {
		t.Run(name, func(t *testing.T) { test(t, &release{site: s, namespace: s.newNamespace(t, name)}) })
	}
}

// testGitOps does as Argo CD does: it renders without a view of the cluster, and applies the result again and again.
func testGitOps(t *testing.T, r *release) {
	render := func() string { return need(run(t, "", "helm", "template", "pawl", chart, "-n", r.namespace))(t) }
	manifests := render()
	r.kubectl(t, manifests, "apply", "-f-")
	r.runJob(t)
	ca := r.ca(t, r.namespace)

	if render() != manifests {
		t.Error("two renderings differ, so the release would never be in sync")
	}
	r.kubectl(t, manifests, "apply", "-f-")
	r.kubectl(t, manifests, "apply", "-f-", "--server-side", "--force-conflicts")
	if !bytes.Equal(r.ca(t, r.namespace), ca) {
		t.Error("a sync replaced the CA")
	}
	r.expectService(t, 2)
}

func testExistingSecret(t *testing.T, r *release) {
	r.helm(t, "install", "pawl", chart, "-n", r.namespace, "--set=tls.source=secret,tls.secretName=mine,replicas=1")
	r.expectServiceFrom(t, "mine", r.host())
}

// testCertManager has no cert-manager: the test issues the certificate that the chart asks for.
func testCertManager(t *testing.T, r *release) {
	r.defineKinds(t, "cert-manager.io", "Certificate", "Issuer")
	r.helm(t, "install", "pawl", chart, "-n", r.namespace, "--set=tls.source=cert-manager,replicas=1")
	asked := strings.Fields(r.kubectl(t, "", "get", "certificate/pawl", "-n", r.namespace, "-o=jsonpath={.spec.secretName} {.spec.dnsNames[*]}"))
	r.expectServiceFrom(t, asked[0], asked[1:]...)
}

func testEverything(t *testing.T, r *release) {
	r.defineKinds(t, "monitoring.coreos.com", "ServiceMonitor", "PrometheusRule")
	need(r.admin.CoreV1().ConfigMaps(r.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "client-ca"}, Data: map[string]string{"ca.crt": string(r.CA.Cert)},
	}, metav1.CreateOptions{}))(t)
	// Nothing listens at the shared ledger's address: pawl must load the certificates, and serve without it.
	r.createTLSSecret(t, r.namespace, "etcd-client", r.CA.Client("pawl").KeyPair, r.CA.Cert)
	r.helm(t, "install", "pawl", chart, "-n", r.namespace, "--values=testdata/everything.yaml", "--set=ledger.url=etcd://"+need(process.FreeAddr())(t))
	r.runJob(t)
	r.expectService(t, 1)

	t.Run("the ServiceMonitor finds the metrics", func(t *testing.T) { r.testServiceMonitor(t) })
	t.Run("pawl impersonates only the named users", func(t *testing.T) {
		for user, allowed := range map[string]bool{"alice": true, "bob": false} {
			review, err := r.client(r.replicas[0], r.CA.Client(user, "developers")).AuthenticationV1().SelfSubjectReviews().
				Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			if allowed && (err != nil || review.Status.UserInfo.Username != user) || !allowed && !apierrors.IsForbidden(err) {
				t.Errorf("%s: got %v, %v", user, review, err)
			}
		}
	})
	t.Run("pawl caches the named resources", func(t *testing.T) {
		admin := r.client(r.replicas[0], cluster.Admin)
		eventually(t, func(ctx context.Context) error {
			need(admin.AppsV1().StatefulSets(r.namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"}))(t)
			if !strings.Contains(r.replicas[0].metrics(t), `served="cache"`) {
				return errors.New("no read was served from the cache")
			}
			return nil
		})
	})
	t.Run("a custom one too", func(t *testing.T) {
		admin := r.client(r.replicas[0], cluster.Admin).CoreV1().RESTClient().(*rest.RESTClient)
		list := admin.Get().AbsPath("/apis/monitoring.coreos.com/v1/prometheusrules").Param("resourceVersion", "0").URL().String()
		eventually(t, func(ctx context.Context) error {
			response := need(admin.Client.Do(need(http.NewRequestWithContext(ctx, http.MethodGet, list, http.NoBody))(t)))(t)
			defer response.Body.Close()
			if served := response.Header.Get("Pawl-Read"); served != "cache" {
				return fmt.Errorf("the list was %s", served)
			}
			return nil
		})
	})
}

// defineKinds stands in for another project's CRDs. They have no schema.
func (s *site) defineKinds(t *testing.T, group string, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		need(s.InstallCRD(t.Context(), cluster.CRD(group, kind)))(t)
	}
}

// expectServiceFrom provides a certificate in a Secret, and expects the release to serve with it.
func (r *release) expectServiceFrom(t *testing.T, secret string, names ...string) {
	t.Helper()
	ca := cluster.NewCA("issuer")
	r.createTLSSecret(t, r.namespace, secret, ca.Server(names...), ca.Cert)
	r.runJob(t)
	if !bytes.Equal(r.ca(t, r.namespace), ca.Cert) {
		t.Error("the kubeconfig has another CA than the Secret")
	}
	r.expectService(t, 1)
}

func (s *site) createTLSSecret(t *testing.T, namespace, name string, pair cluster.KeyPair, ca []byte) {
	t.Helper()
	need(s.admin.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key, "ca.crt": ca},
	}, metav1.CreateOptions{}))(t)
}

func (r *release) expectService(t *testing.T, replicas int) {
	t.Helper()
	r.startReplicas(t, replicas)
	for _, replica := range r.replicas {
		need(r.client(replica, cluster.Admin).CoreV1().Pods(r.namespace).List(t.Context(), metav1.ListOptions{}))(t)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	need(run(t, "", "helm", "lint", "--strict", "--kube-version=1.30.0", chart))(t)
	for value, named := range map[string]string{
		"replica=3":                                "replica",
		"heartbeatResource=secrets":                "/heartbeatResource",
		"flowSchema.shares=0":                      "/flowSchema/shares",
		"mode=audit":                               "/mode",
		"cache.resources={*}":                      "/cache/resources",
		"tls.source=secret":                        "/tls/secretName",
		"tls.secretName=mine":                      "/tls/secretName",
		"onRollback={ignore}":                      "/onRollback",
		"clientCertificates.caConfigMap=clients":   "/clientCertificates/users",
		"leaderLeases={operator}":                  "/leaderLeases",
		"leaderLeases={databases/*}":               "/leaderLeases",
		"leaderLeases={databases/}":                "/leaderLeases",
		"leaderLeases={kube-node-lease/node}":      "/leaderLeases",
		"eventsFirst={alice, bob}":                 "/eventsFirst",
		"rescue.secrets=true":                      "/rescue/secrets",
		"rescue.apiGroups={example.com}":           "/rescue/apiGroups",
		"rescue.enabled=true,rescue.apiGroups={*}": "/rescue/secrets",
	} {
		_, err := run(t, "", "helm", "template", chart, "--set="+value)
		if _, message, _ := strings.Cut(fmt.Sprint(err), "\n"); !strings.Contains(message, named) {
			t.Errorf("%s: got %v, want an error that names %s", value, err, named)
		}
	}
}
