package e2e

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	coordinationv1ac "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// wantLocked wants the refusal of an old process's write, which no client may take as a reason to try again.
func wantLocked(t *testing.T, err error, text string) {
	t.Helper()
	if !isLocked(err) {
		t.Fatalf("got %v, want 423 with %q", err, text)
	}
	if _, retry := apierrors.SuggestsClientDelay(err); retry {
		t.Errorf("the refusal asks for a retry: %v", err)
	}
	must(t, lacking(err.Error(), text))
}

func isLocked(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code == http.StatusLocked
}

func (s shelf) touch(ctx context.Context, name string) error {
	_, err := s.Patch(ctx, name, mergePatch, []byte(`{"metadata": {"labels": {"touched": "yes"}}}`), metav1.PatchOptions{})
	return err
}

// awaitWrite waits until a process may write again.
func awaitWrite(t *testing.T, s shelf, name string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error { return s.touch(ctx, name) })
}

// A tenant is one process with a namespace of its own, in which a rollback will bring back "restored".
type tenant struct {
	namespace string
	as        cluster.Credential
	at        cluster.Endpoint
	// impersonates is the user that it acts as, if any.
	impersonates string
}

var (
	recoverySecrets = corev1.SchemeGroupVersion.WithResource("secrets")
	addressesTaken  atomic.Int32
)

// newAddress returns a pawl as reached from an address that no other process of a recovery has.
func newAddress(p *guarded) cluster.Endpoint { return p.From(byte(addressesTaken.Add(1))) }

func newTenant(t *testing.T, c *cluster.Cluster, p *guarded) *tenant {
	n := &tenant{namespace: newNamespace(t, c), as: cluster.Admin, at: newAddress(p)}
	configMapShelf(c.APIServers[0].Endpoint, n.namespace).create(t, "restored", "untouched", "kept")
	return n
}

// inPod returns the tenant with the token of a new pod.
func (n tenant) inPod(t *testing.T, c *cluster.Cluster, name string) *tenant {
	t.Helper()
	var err error
	n.as, err = c.Pod(t.Context(), n.namespace, name)
	must(t, err)
	grant(t, c, n.as, allRights)
	return &n
}

// through returns the same process as it reaches another pawl.
func (n tenant) through(p *guarded) *tenant {
	n.at.URL, n.at.CA = p.URL, p.CA
	return &n
}

func (n tenant) config() *rest.Config {
	config := n.at.Config(n.as)
	config.Impersonate.UserName = n.impersonates
	return config
}

func (n tenant) client() *kubernetes.Clientset { return kubernetes.NewForConfigOrDie(n.config()) }

func (n tenant) shelf(resource schema.GroupVersionResource) shelf {
	return shelf{ResourceInterface: dynamic.NewForConfigOrDie(n.config()).Resource(resource).Namespace(n.namespace)}
}

func (n tenant) configMaps() shelf { return n.shelf(rollbackConfigMaps) }

func (n tenant) write(t *testing.T) error { return n.configMaps().touch(t.Context(), "kept") }

func (n tenant) remove(t *testing.T, name string) error {
	return n.configMaps().Delete(t.Context(), name, metav1.DeleteOptions{})
}

// watch starts an informer's watch, and returns once its opening state has come. Nothing starts it again.
func (n tenant) watch(t *testing.T, resource schema.GroupVersionResource) {
	t.Helper()
	eventually(t, func(context.Context) error {
		events, err := n.shelf(resource).Watch(t.Context(), metav1.ListOptions{AllowWatchBookmarks: true})
		if err != nil {
			return err
		}
		for event := range events.ResultChan() {
			if event.Type == watch.Bookmark {
				go func() {
					for range events.ResultChan() { //nolint:revive // A watcher that does not read is cut off.
					}
				}()
				return nil
			}
		}
		return errors.New("the watch ended early")
	})
}

// lose deletes "restored", as the process sees, in the history that will be lost.
func (n tenant) lose(t *testing.T) { must(t, n.remove(t, "restored")) }

// lead takes or renews a Lease.
func (n tenant) lead(t *testing.T, namespace, holder string) error {
	lease := coordinationv1ac.Lease(n.namespace, namespace).WithSpec(coordinationv1ac.LeaseSpec().WithHolderIdentity(holder).WithLeaseDurationSeconds(600))
	_, err := n.client().CoordinationV1().Leases(namespace).Apply(t.Context(), lease, metav1.ApplyOptions{FieldManager: "test", Force: true})
	return err
}
