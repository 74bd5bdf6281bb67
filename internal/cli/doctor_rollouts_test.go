package cli

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/pawl-proxy/pawl/internal/doctor"
	"github.com/pawl-proxy/pawl/test/cluster"
)

const doctorZone = "topology.kubernetes.io/zone"

// testRollouts lets a real kube-controller-manager make every case, and then finishes them with the suggested commands.
func (b *doctorBed) testRollouts(t *testing.T) {
	_, err := b.StartControllerManager(t.Context(), b.APIServers[0].Endpoint, "--controllers=daemonset,statefulset,deployment,replicaset")
	doctorOK(t, err)
	b.addNamespace(t, "edge")
	b.addNamespace(t, "shop")
	for _, zone := range []string{"a", "b", "c"} {
		labels := map[string]string{doctorZone: "eu-west-1" + zone}
		doctorCreate(t, b.client.CoreV1().Nodes().Create, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-" + zone, Labels: labels}})
	}
	b.startNodeAgent(t)
	b.createWorkloads(t)
	doctorExpect(t, "rollouts -A", 0, "No outdated pods in 10 workloads.")

	b.changeWorkloads(t)
	doctorAwait(t, strings.Join([]string{
		"ingress 3/3 OnDelete 1->2",
		"node-problem-detector 3/3 OnDelete 1->2",
		"api 2/3 Stuck 1->2",
		"cart 2/2 Paused 1->0",
		"db 2/3 Partition 1->2",
		"logs 2/3 Stuck 1->2",
		"queue 2/2 OnDelete 1->2",
		"search 2/3 InProgress 1->2",
		"web 2/3 Stuck 1->2",
	}, "\n"), func() string { return doctorSummary(t, "rollouts -A") })

	t.Run("say what, where and why", func(t *testing.T) {
		doctorExpect(t, "rollouts -n edge -L "+doctorZone, exitFindings,
			"NODE ZONE", "node-a eu-west-1a", "Unscheduled 1 2", "node-c eu-west-1c",
			"spec.containers[main].image ingress:1 ingress:2", "spec.containers[main].env[WORKERS].value <none> 8",
			"only a restartedAt annotation changed", "6 outdated pods in 2 of 2 workloads.")
		doctorExpect(t, "rollouts -n shop", exitFindings,
			"db-5 Ready 1 2", "db-6 Ready 1 2", "partition 2 keeps ordinals below 7", "is ImagePullBackOff", "ProgressDeadlineExceeded",
			"to the template in the spec", `metadata.annotations.note <none> \x1b[2J\u009b\a`)
		doctorExpect(t, "rollouts -n shop -o yaml", exitFindings, "reason: Paused", "old: cart:1")
	})
	t.Run("a missing permission", b.testRolloutPermissions)
	t.Run("a pruned revision", b.testPrunedRevision)
	t.Run("the commands finish the rollouts", b.testSuggestedCommands)
}

func (b *doctorBed) testRolloutPermissions(t *testing.T) {
	workloads := []string{"daemonsets", "statefulsets", "deployments"}
	b.addLimitedContext(t, "no-history", "edge", []string{"pods"}, workloads)
	doctorExpect(t, "rollouts --context no-history", exitFindings, "3 of 3 pods outdated", "generation 1",
		"kubectl --context no-history -n edge", "permission to list controllerrevisions in namespace edge", "permission to list nodes")
	b.addLimitedContext(t, "no-pods", "shop", nil, workloads)
	doctorAwaitLine(t, "rollouts --context no-pods", "cart 2/2 Paused")
	doctorExpect(t, "rollouts --context no-pods", exitFindings, "permission to list pods")
	b.addLimitedContext(t, "no-workloads", "edge", []string{"pods"}, nil)
	doctorExpect(t, "rollouts --context no-workloads", exitTrouble, "permission to list daemonsets in namespace edge", "they were not checked")
}

func (b *doctorBed) testPrunedRevision(t *testing.T) {
	old := doctorReport[doctor.RolloutReport](t, "rollouts -n edge").Workloads[0].Revisions[0].Name
	doctorOK(t, b.client.AppsV1().ControllerRevisions("edge").Delete(t.Context(), old, metav1.DeleteOptions{}))
	doctorExpect(t, "rollouts -n edge", exitFindings, "generation 1 2", "what changed is unknown",
		"revision "+old+" of DaemonSet edge/ingress: it was pruned", "only a restartedAt annotation changed")
}

func (b *doctorBed) testSuggestedCommands(t *testing.T) {
	kubectl, err := cluster.Kubectl(t.Context())
	doctorOK(t, err)
	for _, w := range doctorReport[doctor.RolloutReport](t, "rollouts -A").Workloads {
		command := w.Commands[0]
		switch w.Reason {
		case doctor.InProgress:
			continue
		case doctor.Stuck:
			command = w.Commands[1]
		}
		line := `"$0" --cache-dir="$1"` + strings.TrimPrefix(command.Line, "kubectl")
		if out, err := exec.CommandContext(t.Context(), "sh", "-c", line, kubectl, b.Dir).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command.Line, err, out)
		}
	}
	doctorAwait(t, "search 2/3 InProgress 1->2", func() string { return doctorSummary(t, "rollouts -A") })
}

// doctorSummary has a line for each workload: outdated and total pods, the reason, and the revisions.
func doctorSummary(t *testing.T, line string) string {
	var lines []string
	for _, w := range doctorReport[doctor.RolloutReport](t, line).Workloads {
		summary := fmt.Appendf(nil, "%s %d/%d %s", w.Name, w.Outdated, w.Total, w.Reason)
		for _, old := range w.Revisions {
			summary = fmt.Appendf(summary, " %d->%d", old.Number, w.Current.Number)
		}
		lines = append(lines, string(summary))
	}
	return strings.Join(lines, "\n")
}

func doctorAwaitLine(t *testing.T, line, want string) {
	t.Helper()
	doctorAwait(t, want, func() string {
		summary := doctorSummary(t, line)
		if slices.Contains(strings.Split(summary, "\n"), want) {
			return want
		}
		return summary
	})
}

func doctorWorkload(name string) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": name}
	return metav1.ObjectMeta{Name: name}, &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{{Name: "main", Image: name + ":1"}},
			TerminationGracePeriodSeconds: new(int64(0)), // No kubelet would finish a graceful deletion.
		},
	}
}

func (b *doctorBed) createWorkloads(t *testing.T) {
	apps := b.client.AppsV1()
	daemonSet := func(namespace, name string, strategy appsv1.DaemonSetUpdateStrategyType) {
		meta, selector, template := doctorWorkload(name)
		doctorCreate(t, apps.DaemonSets(namespace).Create, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
			Selector: selector, Template: template, UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: strategy},
		}})
	}
	statefulSet := func(name string, start, replicas int32, strategy appsv1.StatefulSetUpdateStrategy) {
		meta, selector, template := doctorWorkload(name)
		doctorCreate(t, apps.StatefulSets("shop").Create, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Selector: selector, Template: template, UpdateStrategy: strategy, Replicas: &replicas, Ordinals: &appsv1.StatefulSetOrdinals{Start: start},
		}})
	}
	daemonSet("edge", "ingress", appsv1.OnDeleteDaemonSetStrategyType)
	daemonSet("edge", "node-problem-detector", appsv1.OnDeleteDaemonSetStrategyType)
	daemonSet("shop", "logs", appsv1.RollingUpdateDaemonSetStrategyType)
	daemonSet("shop", "rolled-back", appsv1.OnDeleteDaemonSetStrategyType)
	statefulSet("db", 5, 3, appsv1.StatefulSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(2))}})
	statefulSet("queue", 0, 2, appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType})
	for _, name := range []string{"api", "cart", "search", "web"} {
		meta, selector, template := doctorWorkload(name)
		surge := &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(1)), MaxUnavailable: new(intstr.FromInt32(0))}
		doctorCreate(t, apps.Deployments("shop").Create, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Selector: selector, Template: template, Replicas: new(int32(2)), Strategy: appsv1.DeploymentStrategy{RollingUpdate: surge},
		}})
	}
	doctorAwait(t, "25 pods, 24 ready", func() string {
		pods, err := b.client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		doctorOK(t, err)
		total := len(pods.Items)
		return fmt.Sprintf("%d pods, %d ready", total, len(slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning
		})))
	})
}

func (b *doctorBed) changeWorkloads(t *testing.T) {
	patch := func(namespace, resource, name, spec string) {
		t.Helper()
		doctorOK(t, b.client.AppsV1().RESTClient().Patch(types.StrategicMergePatchType).
			Namespace(namespace).Resource(resource).Name(name).Body([]byte(`{"spec":{`+spec+`}}`)).Do(t.Context()).Error())
	}
	container := func(fields string) string {
		return `"template":{"spec":{"containers":[{"name":"main",` + fields + `}]}}`
	}
	image := func(name string) string { return container(`"image":"` + name + `"`) }
	annotation := func(pair string) string { return `"template":{"metadata":{"annotations":{` + pair + `}}}` }

	patch("edge", "daemonsets", "ingress", container(`"image":"ingress:2","env":[{"name":"WORKERS","value":"8"}]`))
	patch("edge", "daemonsets", "node-problem-detector", annotation(`"kubectl.kubernetes.io/restartedAt":"2026-10-02T09:30:00Z"`))
	patch("shop", "daemonsets", "logs", image("logs:broken"))
	patch("shop", "statefulsets", "db", image("db:2"))
	patch("shop", "statefulsets", "queue", annotation(`"note":"\u001b[2J\u009b\u0007"`))
	patch("shop", "deployments", "api", image("api:broken"))
	patch("shop", "deployments", "cart", `"paused":true,`+image("cart:2"))
	patch("shop", "deployments", "search", image("search:slow"))
	patch("shop", "deployments", "web", `"progressDeadlineSeconds":1,`+image("web:slow"))

	// Pods whose template went away and came back are current, though their generation is not.
	patch("shop", "daemonsets", "rolled-back", image("rolled-back:2"))
	doctorAwaitLine(t, "rollouts -n shop", "rolled-back 3/3 OnDelete 1->2")
	patch("shop", "daemonsets", "rolled-back", image("rolled-back:1"))
	doctorAwait(t, "ProgressDeadlineExceeded", func() string {
		web, err := b.client.AppsV1().Deployments("shop").Get(t.Context(), "web", metav1.GetOptions{})
		doctorOK(t, err)
		return web.Status.Conditions[slices.IndexFunc(web.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
			return c.Type == appsv1.DeploymentProgressing
		})].Reason
	})
}

// startNodeAgent stands in for the scheduler and the kubelets until the test ends.
func (b *doctorBed) startNodeAgent(t *testing.T) {
	var agent sync.WaitGroup
	t.Cleanup(agent.Wait)
	agent.Go(func() {
		// Errors are conflicts with the controllers, and the next round repeats the work.
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			pods, err := b.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending"})
			for i := 0; err == nil && i < len(pods.Items); i++ {
				_ = b.advance(ctx, &pods.Items[i])
			}
		}
	})
}

// advance takes a pod one step. Its image decides how far it gets.
func (b *doctorBed) advance(ctx context.Context, pod *corev1.Pod) error {
	pods, image := b.client.CoreV1().Pods(pod.Namespace), pod.Spec.Containers[0].Image
	node := "node-a"
	if affinity := pod.Spec.Affinity; affinity != nil {
		node = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
	}
	switch {
	case image == "ingress:1" && node == "node-c":
		return nil
	case pod.Spec.NodeName == "":
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Name: node}}
		return pods.Bind(ctx, binding, metav1.CreateOptions{})
	case strings.HasSuffix(image, ":slow"):
		return nil
	case strings.HasSuffix(image, ":broken"):
		waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: waiting}}
	default:
		pod.Status = doctorRunning(time.Now(), 0)
	}
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func doctorRunning(started time.Time, readyAfter time.Duration) corev1.PodStatus {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(started)}}
	return corev1.PodStatus{
		Phase:             corev1.PodRunning,
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(started.Add(readyAfter))}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: running, Ready: true}},
	}
}
