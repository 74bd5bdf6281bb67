//go:build clients

package clients

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// testControllerManager rolls a Deployment out and collects it, while the pawls restart twice.
func (s *stage) testControllerManager(t *testing.T, namespace string) {
	program, err := cluster.Kubectl(t.Context())
	must(t, err)
	kubectl := runner(t, s.healthy.Endpoint, program, "-n", namespace)
	manager, err := s.StartControllerManager(t.Context(), s.Service.Endpoint, "--leader-elect", "--controllers=deployment,replicaset,garbagecollector")
	must(t, err)
	stopPods := s.runPods(t, namespace)
	awaitRollout := func() { kubectl("rollout", "status", "deployment/web", "--timeout=2m") }
	leader := func() string {
		return kubectl("get", "lease/kube-controller-manager", "-n=kube-system", "-o=jsonpath={.spec.holderIdentity} {.spec.acquireTime}")
	}

	kubectl("create", "-f", "testdata/deployment.yaml")
	awaitRollout()
	elected := leader()

	kubectl("set", "image", "deployment/web", "web=web:2")
	s.Roll(t)
	awaitRollout()
	expect(t, kubectl("get", "pods", "-o=jsonpath={.items[*].spec.containers[0].image}"), "web:2 web:2 web:2 web:2")

	kubectl("delete", "deployment/web")
	s.Roll(t)
	must(t, manager.Await(t.Context(), func(ctx context.Context) error {
		pods, podsErr := s.admin.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		sets, setsErr := s.admin.AppsV1().ReplicaSets(namespace).List(ctx, metav1.ListOptions{})
		if left := len(pods.Items) + len(sets.Items); left > 0 {
			return fmt.Errorf("%d objects are not collected", left)
		}
		return errors.Join(podsErr, setsErr)
	}))

	expect(t, leader(), elected)
	if !manager.Running() {
		t.Errorf("the leader has exited:\n%s", manager.Log())
	}
	if created := stopPods(); created != 8 {
		t.Errorf("two versions of four replicas took %d pods", created)
	}
}

// runPods marks each new pod ready, as a kubelet would. Stopping it tells how many there were.
func (s *stage) runPods(t *testing.T, namespace string) (stop func() int) {
	t.Helper()
	pods := s.admin.CoreV1().Pods(namespace)
	changes, err := pods.Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	var created int
	var running sync.WaitGroup
	running.Go(func() {
		const ready = `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`
		for event := range changes.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && event.Type == watch.Added {
				created++
				if _, err := pods.Patch(t.Context(), pod.Name, types.MergePatchType, []byte(ready), metav1.PatchOptions{}, "status"); err != nil {
					t.Error(err)
				}
			}
		}
	})
	stop = func() int {
		changes.Stop()
		running.Wait()
		return created
	}
	t.Cleanup(func() { stop() })
	return stop
}
