//go:build clients && linux

package deploy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// testGuardedWrites has a leader that may not get its Lease, so that only the chart's Role lets pawl see it deposed.
func testGuardedWrites(t *testing.T, r *release) {
	const namespace = "elections"
	need(r.admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{}))(t)
	leader := need(r.Pod(t.Context(), namespace, "leader"))(t)
	need(r.Grant(t.Context(), leader, namespace, cluster.Rule("*", "", "configmaps"), cluster.Rule("create", coordinationv1.GroupName, "leases")))(t)
	r.helm(t, "install", "pawl", chart, "-n", r.namespace, "--set=replicas=1,eventsFirst={alice,"+leader.User+"}",
		"--set=leaderLeases={elections/lock,elections/lock.example.com,default/third}")
	r.runJob(t)
	r.startReplicas(t, 1)

	writer := r.client(r.replicas[0], leader)
	r.expectEventsFirst(t, r.replicas[0], writer, namespace)
	r.expectOneLeader(t, writer, namespace)

	r.expectLeaseRights(t, map[string]bool{
		"get elections/lock": true, "get elections/lock.example.com": true, "get default/third": true,
		"get elections/third": false, "get default/lock": false, "list elections/": false, "update elections/lock": false,
	})
	r.helm(t, "upgrade", "pawl", chart, "-n", r.namespace, "--set=leaderLeases={elections/lock,*}")
	r.expectLeaseRights(t, map[string]bool{"get kube-system/any": true, "list elections/": false, "update elections/lock": false})
	r.helm(t, "upgrade", "pawl", chart, "-n", r.namespace, "--reset-values")
	r.expectLeaseRights(t, map[string]bool{"get kube-system/any": false, "get elections/lock": false})
}

// expectLeaseRights takes rights as "VERB NAMESPACE/NAME", and whether the release's account has each.
func (r *release) expectLeaseRights(t *testing.T, rights map[string]bool) {
	t.Helper()
	eventually(t, func(context.Context) error {
		for right, want := range rights {
			verb, lease, _ := strings.Cut(right, " ")
			attributes := &authorizationv1.ResourceAttributes{Verb: verb, Group: coordinationv1.GroupName, Resource: "leases"}
			attributes.Namespace, attributes.Name, _ = strings.Cut(lease, "/")
			if got := r.allowed(t, attributes); got != want {
				return fmt.Errorf("pawl may %s: %t, want %t", right, got, want)
			}
		}
		return nil
	})
}

// guardingPatch gives each variable a list, of which the last entry is the one that counts.
const guardingPatch = `patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: operator}
      spec:
        template:
          spec:
            initContainers:
              - name: pawl
                env:
                  - {name: PAWL_LEADER_LEASE, value: "default/other,guarded/lock"}
                  - {name: PAWL_EVENTS_FIRST, value: "alice,system:serviceaccount:guarded:operator-guarded"}
`

func (s *site) testSidecarGuardsWrites(t *testing.T, exported exports) {
	namespace := s.newNamespace(t, "guarded")
	s.kubectl(t, "", "apply", "-k", kustomization(t, "guarded", recipes["sidecar"], guardingPatch), "-n", namespace)
	p := s.pods(t, namespace, "recipe=guarded", 1)[0]
	sidecar := p.start(t, &p.Spec.InitContainers[0])
	sidecar.awaitProbes(t)

	ca := need(os.ReadFile(filepath.Join(s.disks[string(p.UID)+"pawl-state"], "ca.crt")))(t)
	at := cluster.Endpoint{URL: "https://" + p.addrs[apiPort], CA: ca}
	writer := at.Client(need(s.ServiceAccount(t.Context(), namespace, p.Spec.ServiceAccountName))(t))
	s.expectEventsFirst(t, sidecar, writer, namespace)
	s.expectOneLeader(t, writer, namespace)
	exported.add(t, sidecar)
}

var heldAnswers = regexp.MustCompile(`(?m)^pawl_early_answers_total\{.*outcome="prevented".*\} [1-9]`)

// expectEventsFirst writes while every apiserver's events are late, until pawl has held an answer for one.
func (s *site) expectEventsFirst(t *testing.T, pawl *container, writer *kubernetes.Clientset, namespace string) {
	t.Helper()
	configMaps := writer.CoreV1().ConfigMaps(namespace)
	from := need(configMaps.List(t.Context(), metav1.ListOptions{}))(t).ResourceVersion
	defer need(configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: from}))(t).Stop()
	for _, server := range s.APIServers {
		server.Relay.Delay(100 * time.Millisecond)
		defer server.Relay.Heal()
	}
	eventually(t, func(ctx context.Context) error {
		if err := createChild(ctx, writer, namespace); err != nil || heldAnswers.MatchString(pawl.metrics(t)) {
			return err
		}
		return errors.New("no answer has waited for its event")
	})
}

// expectOneLeader has a writer take the Lease "lock" and lose it to a successor that does not go through pawl.
func (s *site) expectOneLeader(t *testing.T, writer *kubernetes.Clientset, namespace string) {
	t.Helper()
	need(writer.CoordinationV1().Leases(namespace).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "lock"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("leader"), LeaseDurationSeconds: new(int32(3)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))(t)
	succeed := []byte(`{"spec": {"holderIdentity": "successor"}}`)
	need(s.admin.CoordinationV1().Leases(namespace).Patch(t.Context(), "lock", types.MergePatchType, succeed, metav1.PatchOptions{}))(t)
	eventually(t, func(ctx context.Context) error {
		var refusal *apierrors.StatusError
		switch err := createChild(ctx, writer, namespace); {
		case err == nil:
			return errors.New("the deposed leader still writes")
		case errors.As(err, &refusal) && refusal.Status().Code == http.StatusLocked:
			return nil
		default:
			return err
		}
	})
}

func createChild(ctx context.Context, writer *kubernetes.Clientset, namespace string) error {
	_, err := writer.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "child-"}}, metav1.CreateOptions{})
	return err
}
