package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// These are the cases that take a real controller too long, or that it passes through too quickly. The tests of the
// command line have a real one.

const day = 24 * time.Hour

func ownedMeta(name string, age time.Duration, hash string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Namespace: "ns", CreationTimestamp: ago(age), Labels: map[string]string{appsv1.ControllerRevisionHashLabelKey: hash},
		OwnerReferences: []metav1.OwnerReference{{UID: "owner", Controller: new(true)}},
	}
}

func controllerRevision(number int64, age time.Duration) appsv1.ControllerRevision {
	name := fmt.Sprintf("r%d", number)
	patch := fmt.Appendf(nil, `{"spec":{"template":{"$patch":"replace","spec":{"hostname":%q}}}}`, name)
	return appsv1.ControllerRevision{ObjectMeta: ownedMeta(name, age, name), Revision: number, Data: runtime.RawExtension{Raw: patch}}
}

// halfRolled has a StatefulSet whose template changed a day ago, since when db-1 has been replaced and db-0 has not.
func halfRolled() *Snapshot {
	return &Snapshot{
		Time: now,
		StatefulSets: []appsv1.StatefulSet{{
			ObjectMeta: metav1.ObjectMeta{Name: "db", Namespace: "ns", UID: "owner"},
			Spec:       appsv1.StatefulSetSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Hostname: "r2"}}},
			Status:     appsv1.StatefulSetStatus{UpdateRevision: "r2"},
		}},
		ControllerRevisions: []appsv1.ControllerRevision{controllerRevision(1, 90*day), controllerRevision(2, day)},
		Pods: []corev1.Pod{
			{ObjectMeta: ownedMeta("db-0", 90*day, "r1"), Spec: corev1.PodSpec{NodeName: "n"}, Status: running(90*day, 0)},
			{ObjectMeta: ownedMeta("db-1", day, "r2"), Spec: corev1.PodSpec{NodeName: "n"}, Status: running(day, 0)},
		},
		Nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "n"}}},
	}
}

func TestWhyARolloutHasNotEnded(t *testing.T) {
	for name, c := range map[string]struct {
		edit          func(*Snapshot)
		want, command string
	}{
		"nothing moves": {func(*Snapshot) {}, "Stuck: no progress for 24h", "describe statefulset/db"},
		"a pod just became ready": {
			func(s *Snapshot) { s.Pods[1].Status = running(time.Minute, 0) },
			"InProgress: the controller is replacing pods", "rollout status statefulset/db",
		},
		"a long minReadySeconds": {
			func(s *Snapshot) { s.StatefulSets[0].Spec.MinReadySeconds = 2 * 86400 },
			"InProgress: the controller is replacing pods", "rollout status statefulset/db",
		},
		"a new pod never became ready": {
			func(s *Snapshot) { s.Pods[1].Status = corev1.PodStatus{} },
			"Stuck: no progress for 24h; new pod db-1 is NotReady", "describe pod db-1",
		},
		"an old pod is broken": {
			func(s *Snapshot) { s.Pods[0].Status = corev1.PodStatus{} },
			"Stuck: no progress for 24h; old pod db-0 is NotReady", "delete pod db-0",
		},
		"an old pod drains": {
			func(s *Snapshot) { s.Pods[0].DeletionTimestamp = new(ago(-time.Hour)) },
			"InProgress: old pod db-0 is Terminating", "rollout status statefulset/db",
		},
		"an old pod never ends": {
			func(s *Snapshot) { s.Pods[0].DeletionTimestamp = new(ago(5 * time.Hour)) },
			"Stuck: no progress for 5h; old pod db-0 is Terminating", "describe pod db-0",
		},
		"stuck above a partition": {
			func(s *Snapshot) {
				s.StatefulSets[0].Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(1))}
				s.Pods[1].Labels = s.Pods[0].Labels
			},
			"Stuck: no progress for 24h; partition 1 keeps ordinals below 1 on their revision", "describe statefulset/db",
		},
		"the controller is behind": {
			func(s *Snapshot) {
				set := &s.StatefulSets[0]
				set.Generation, set.Spec.Template.Spec.Hostname, set.CreationTimestamp = 1, "r3", ago(time.Second)
			},
			"InProgress: the controller has not yet seen the latest change", "rollout status statefulset/db",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := halfRolled()
			c.edit(s)
			w := Rollouts([]*Snapshot{s}, nil).Workloads[0]
			expect(t, fmt.Sprintf("%s: %s", w.Reason, w.Detail), c.want)
			expect(t, w.Commands[0].Line, "kubectl -n ns "+c.command)
		})
	}
}

func TestARolloutIsStuckAsSoonAsWhatBlocksItShows(t *testing.T) {
	crashing := corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}}
	nodeIs := func(s *Snapshot, ready corev1.ConditionStatus) {
		s.Nodes[0].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
	}
	for name, c := range map[string]struct {
		edit          func(*Snapshot)
		want, command string
	}{
		"kubernetes#67250: an ordered set waits for an old pod that crashes": {
			func(s *Snapshot) { s.Pods[0].Status = crashing },
			"Stuck: old pod db-0 is CrashLoopBackOff", "delete pod db-0",
		},
		"a parallel set replaces it": {
			func(s *Snapshot) {
				s.Pods[0].Status, s.StatefulSets[0].Spec.PodManagementPolicy = crashing, appsv1.ParallelPodManagement
			},
			"InProgress: old pod db-0 is CrashLoopBackOff", "rollout status statefulset/db",
		},
		"an old pod cannot end on a node that is down": {
			func(s *Snapshot) { s.Pods[0].DeletionTimestamp = new(ago(0)); nodeIs(s, corev1.ConditionUnknown) },
			"Stuck: old pod db-0 is Terminating on node n, which is not ready", "describe node n",
		},
		"a new pod cannot start there": {
			func(s *Snapshot) { s.Pods[1].Status = corev1.PodStatus{}; nodeIs(s, corev1.ConditionFalse) },
			"Stuck: new pod db-1 is NotReady on node n, which is not ready", "describe node n",
		},
		"it starts on a node that is ready": {
			func(s *Snapshot) { s.Pods[1].Status = corev1.PodStatus{}; nodeIs(s, corev1.ConditionTrue) },
			"InProgress: new pod db-1 is NotReady", "rollout status statefulset/db",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := halfRolled()
			s.Pods[1].CreationTimestamp = ago(time.Second)
			c.edit(s)
			w := Rollouts([]*Snapshot{s}, nil).Workloads[0]
			expect(t, fmt.Sprintf("%s: %s", w.Reason, w.Detail), c.want)
			expect(t, w.Commands[0].Line, "kubectl -n ns "+c.command)
		})
	}
}

func TestSinceWhenAPodIsOutdated(t *testing.T) {
	for name, c := range map[string]struct {
		edit  func(*Snapshot)
		want  time.Duration
		exact bool
	}{
		"the next revision": {func(*Snapshot) {}, day, true},
		"not the newest": {func(s *Snapshot) {
			s.ControllerRevisions = []appsv1.ControllerRevision{controllerRevision(1, 90*day), controllerRevision(2, 60*day), controllerRevision(3, day)}
			s.StatefulSets[0].Status.UpdateRevision = "r3"
		}, 60 * day, true},
		"a rollback renumbered an older one": {func(s *Snapshot) {
			s.ControllerRevisions[1].CreationTimestamp = ago(200 * day)
			s.ControllerRevisions[1].ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(ago(3 * day)), FieldsV1: metav1.NewFieldsV1(`{"f:revision":{}}`)}}
		}, 3 * day, true},
		"the next was pruned":      {func(s *Snapshot) { s.ControllerRevisions[1].Revision = 9 }, day, false},
		"its own was pruned":       {func(s *Snapshot) { s.ControllerRevisions = s.ControllerRevisions[1:] }, day, false},
		"made again, and outdated": {func(s *Snapshot) { s.Pods[0].CreationTimestamp = ago(time.Hour) }, time.Hour, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := halfRolled()
			c.edit(s)
			pod := Rollouts([]*Snapshot{s}, nil).Workloads[0].Revisions[0].Pods[0]
			expect(t, now.Sub(pod.Since), c.want)
			expect(t, pod.SinceExact, c.exact)
		})
	}
}

func TestLeftoversAreNotFindings(t *testing.T) {
	evicted, deleted := halfRolled(), halfRolled()
	evicted.Pods[0].Status.Phase = corev1.PodFailed
	deleted.StatefulSets[0].DeletionTimestamp = new(ago(0))
	expect(t, Rollouts([]*Snapshot{evicted, deleted}, nil).Workloads, []Rollout{})
}

func TestRolloutsSayWhatIsMissing(t *testing.T) {
	s := halfRolled()
	s.Nodes, s.ControllerRevisions[0].Data.Raw = nil, []byte("[")
	report := Rollouts([]*Snapshot{s}, []string{"zone"})
	expect(t, report.Workloads[0].Revisions[0].Pods[0].Node, "n")
	expect(t, []string{report.Missing[0].What, report.Missing[1].What}, []string{"revision r1 of StatefulSet ns/db", "node n"})
}

func TestAPodThatOutlivesItsReplicaSet(t *testing.T) {
	pod := parse[corev1.Pod](t, `metadata:
  name: web-abc-1
  labels: {pod-template-hash: abc}
  ownerReferences: [{kind: ReplicaSet, name: web-abc, uid: gone, controller: true}]`)
	s := &Snapshot{Time: now, Pods: []corev1.Pod{*pod}, Deployments: []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "web"}}}}
	report := Rollouts([]*Snapshot{s}, nil)
	expect(t, report.Workloads[0].Revisions[0].Pods[0].Name, pod.Name)
	expect(t, report.Missing[0].What, "revision web-abc of Deployment /web")
}

func TestADaemonSetWithoutItsHistory(t *testing.T) {
	// The template is at generation 3. The pods have hashes r1 and r2.
	for name, c := range map[string]struct {
		generations     [2]string
		updated         int32
		outdated, named int
	}{
		"a pod of the generation shows the hash": {[2]string{"1", "3"}, 1, 1, 1},
		"no pod is current":                      {[2]string{"1", "2"}, 0, 2, 2},
		"after a rollback only the count shows":  {[2]string{"1", "2"}, 1, 1, 0},
	} {
		s := &Snapshot{Time: now, Pods: halfRolled().Pods, Forbidden: []string{resourceControllerRevisions}, DaemonSets: []appsv1.DaemonSet{{
			ObjectMeta: metav1.ObjectMeta{UID: "owner", Annotations: map[string]string{appsv1.DeprecatedTemplateGeneration: "3"}},
			Status:     appsv1.DaemonSetStatus{CurrentNumberScheduled: 2, UpdatedNumberScheduled: c.updated},
		}}}
		for i, generation := range c.generations {
			s.Pods[i].Labels[labelTemplateGeneration] = generation
		}
		if w := Rollouts([]*Snapshot{s}, nil).Workloads[0]; w.Outdated != c.outdated || len(w.Revisions) != c.named {
			t.Errorf("%s: %d outdated and %d named, want %d and %d", name, w.Outdated, len(w.Revisions), c.outdated, c.named)
		}
	}
}

func TestCommandsAreSafeToPaste(t *testing.T) {
	s := halfRolled()
	s.Target = Target{Kubeconfig: "my config", Context: "it's; $(odd)"}
	line := Rollouts([]*Snapshot{s}, nil).Workloads[0].Commands[0].Line
	expect(t, strings.TrimSuffix(line, " -n ns describe statefulset/db"), `kubectl --kubeconfig 'my config' --context 'it'\''s; $(odd)'`)
}
