//go:build clients && linux

package deploy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func (r *release) testHeartbeats(t *testing.T) {
	for _, replica := range r.replicas {
		revisions := map[string]bool{}
		eventually(t, func(ctx context.Context) error {
			lease, err := r.admin.CoordinationV1().Leases(r.namespace).Get(ctx, replica.pod.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if revisions[lease.ResourceVersion] = true; len(revisions) < 2 {
				return errors.New("the Lease is not renewed")
			}
			return nil
		})
	}
}

// preferFirst moves every connection to the first apiserver.
func (r *release) preferFirst(t *testing.T) {
	t.Helper()
	r.balancer.Pin(r.APIServers[0].Endpoint)
	r.balancer.Cut(r.APIServers[1].Endpoint)
	t.Cleanup(func() { r.balancer.Pin() })
}

// lag stops the first apiserver's cache of ConfigMaps until the test ends.
func (r *release) lag(t *testing.T) {
	t.Helper()
	r.APIServers[0].Relay.Hold("/registry/configmaps")
	t.Cleanup(r.APIServers[0].Relay.Heal)
}

// write creates a ConfigMap without pawl.
func (r *release) write(t *testing.T, c client, name string) {
	t.Helper()
	need(r.admin.CoreV1().ConfigMaps(c.namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(t)
}

func (r *release) testLiveWatch(t *testing.T, operator client, exported exports) {
	r.preferFirst(t)
	var watches []watch.Interface
	for _, c := range []*kubernetes.Clientset{r.APIServers[0].Client(operator.Credential), r.client(r.replicas[0], operator.Credential)} {
		configMaps := c.CoreV1().ConfigMaps(operator.namespace)
		from := need(configMaps.List(t.Context(), metav1.ListOptions{}))(t).ResourceVersion
		watches = append(watches, need(configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: from}))(t))
	}
	r.lag(t)
	r.balancer.Pin()
	r.write(t, operator, "awaited")

	for deadline := time.After(30 * time.Second); ; {
		select {
		case event := <-watches[0].ResultChan():
			t.Fatalf("the lagging apiserver delivered %v", event)
		case event := <-watches[1].ResultChan():
			if added, ok := event.Object.(*corev1.ConfigMap); !ok || added.Name != "awaited" {
				t.Fatalf("pawl delivered %v", event)
			}
			return
		case <-deadline:
			t.Fatal("the event did not arrive")
		case <-time.After(100 * time.Millisecond):
			exported.add(t, r.replicas[0]) // Some series exist only during the lag.
		}
	}
}

func (r *release) testRollback(t *testing.T, operator client, exported exports) {
	// Nothing else needs it, and it would compete with the apiservers for the CPU.
	r.controllers.Kill()
	token := r.bindAdmin(t)
	snapshot := need(r.Etcd.Snapshot(t.Context()))(t)
	r.write(t, operator, "lost")
	get := func(ctx context.Context, c *kubernetes.Clientset) error {
		return c.CoreV1().RESTClient().Get().Namespace(operator.namespace).Resource("configmaps").Name("lost").MaxRetries(0).Do(ctx).Error()
	}
	// Only one replica sees the object. The other has nothing but its heartbeat.
	must(t, get(t.Context(), r.client(r.replicas[0], operator.Credential)))
	r.testHeartbeats(t)
	must(t, r.Etcd.Restore(t.Context(), snapshot))
	must(t, r.RestartAPIServers(t.Context()))
	if err := get(t.Context(), r.balancer.Client(operator.Credential)); !apierrors.IsNotFound(err) {
		t.Fatalf("without pawl: got %v, want a silent loss", err)
	}

	expectFence := func(replica *container) {
		t.Helper()
		c := r.client(replica, operator.Credential)
		eventually(t, func(ctx context.Context) error {
			err := get(ctx, c)
			if err == nil || apierrors.IsNotFound(err) {
				t.Fatalf("%s let a read through: %v", replica.pod.Name, err)
			} else if !strings.Contains(err.Error(), "incident") {
				return err
			}
			return nil
		})
		// The Service must keep a fenced replica, or operators would lose their leadership.
		replica.awaitProbes(t)
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: "leader-"}}
		need(c.CoordinationV1().Leases(operator.namespace).Create(t.Context(), lease, metav1.CreateOptions{}))(t)
	}
	for _, replica := range r.replicas {
		expectFence(replica)
		exported.add(t, replica)
	}

	old := r.replicas[0]
	old.stop(syscall.SIGKILL)
	old.pod.UID += "-replaced"
	r.replicas[0] = old.pod.start(t, old.spec)
	expectFence(r.replicas[0])

	for _, replica := range r.replicas {
		ack := need(pawltest.Run(t.Context(), nil, "incidents", "ack", "--all", "--server="+replica.addr(t, "pawl-grpc"), "--token="+token))(t)
		if ack.ExitCode != 0 {
			t.Fatalf("the acknowledgement failed: %s", ack.Stderr)
		}
		eventually(t, func(ctx context.Context) error {
			if err := get(ctx, r.client(replica, operator.Credential)); !apierrors.IsNotFound(err) {
				return fmt.Errorf("after the acknowledgement: %w", err)
			}
			return nil
		})
	}
}

// bindAdmin returns the token of somebody who has the chart's admin role and no other.
func (r *release) bindAdmin(t *testing.T) string {
	t.Helper()
	user := cluster.User(1)
	r.kubectl(t, "", "create", "clusterrolebinding", "on-call", "--clusterrole="+r.namespace+":pawl-admin", "--user="+user.User)
	return user.Token
}
