package doctor

import (
	"math"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// owners indexes a snapshot's objects by the UID of their controller.
type owners struct {
	*Snapshot
	pods        map[types.UID][]*corev1.Pod
	revisions   map[types.UID][]*appsv1.ControllerRevision
	replicaSets map[types.UID][]*appsv1.ReplicaSet
	strays      map[types.NamespacedName][]*corev1.Pod
}

func byController[T any, P interface {
	*T
	metav1.Object
}](objects []T) map[types.UID][]P {
	owned := map[types.UID][]P{}
	for i := range objects {
		if owner := metav1.GetControllerOfNoCopy(P(&objects[i])); owner != nil {
			owned[owner.UID] = append(owned[owner.UID], &objects[i])
		}
	}
	return owned
}

// strays finds the pods that outlive their ReplicaSet, by the Deployment that it was named after.
func strays(s *Snapshot) map[types.NamespacedName][]*corev1.Pod {
	exists := map[types.UID]bool{}
	for i := range s.ReplicaSets {
		exists[s.ReplicaSets[i].UID] = true
	}
	found := map[types.NamespacedName][]*corev1.Pod{}
	for i := range s.Pods {
		pod := &s.Pods[i]
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || owner.Kind != "ReplicaSet" || exists[owner.UID] {
			continue
		}
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
			deployment := types.NamespacedName{Namespace: pod.Namespace, Name: name}
			found[deployment] = append(found[deployment], pod)
		}
	}
	return found
}

func workloads(s *Snapshot) []*workload {
	o := owners{s, byController(s.Pods), byController(s.ControllerRevisions), byController(s.ReplicaSets), strays(s)}
	var all []*workload
	for i := range s.DaemonSets {
		all = append(all, o.daemonSet(&s.DaemonSets[i]))
	}
	for i := range s.StatefulSets {
		all = append(all, o.statefulSet(&s.StatefulSets[i]))
	}
	for i := range s.Deployments {
		all = append(all, o.deployment(&s.Deployments[i]))
	}
	return all
}

func (o owners) newWorkload(kind string, object *metav1.ObjectMeta, template *corev1.PodTemplateSpec, observed int64) *workload {
	w := &workload{
		ObjectMeta: object, kind: kind, template: template, observed: observed >= object.Generation,
		history: history{}, deadline: defaultProgressDeadline,
	}
	if !o.forbids(resourcePods) {
		w.pods = map[string][]*corev1.Pod{}
	}
	return w
}

func (w *workload) addPod(key string, pod *corev1.Pod) {
	if !finished(pod) {
		w.pods[key] = append(w.pods[key], pod)
	}
}

func (o owners) daemonSet(set *appsv1.DaemonSet) *workload {
	w := o.newWorkload(kindDaemonSet, &set.ObjectMeta, &set.Spec.Template, set.Status.ObservedGeneration)
	w.onDelete = set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
	w.deadline += seconds(set.Spec.MinReadySeconds)
	w.statusPods = set.Status.CurrentNumberScheduled
	w.statusOld = w.statusPods - set.Status.UpdatedNumberScheduled
	for _, object := range o.revisions[set.UID] {
		w.history[object.Labels[appsv1.ControllerRevisionHashLabelKey]] = fromControllerRevision(object)
	}
	w.currentKey = w.history.find(w.template)

	// The controller takes a pod as current by its hash or by its generation. The hash survives a rollback; the
	// generation survives an upgrade that adds a default to the template.
	generation := set.Annotations[appsv1.DeprecatedTemplateGeneration]
	for _, pod := range o.pods[set.UID] {
		key := pod.Labels[appsv1.ControllerRevisionHashLabelKey]
		if generation != "" && pod.Labels[labelTemplateGeneration] == generation {
			if w.currentKey == "" {
				w.currentKey = key
			}
			key = w.currentKey
		}
		w.addPod(key, pod)
	}
	if w.currentKey == "" && w.observed && set.Status.UpdatedNumberScheduled > 0 {
		w.pods = nil // After a rollback some pods are current by their hash alone, and only the history says which.
	}
	return w
}

func (o owners) statefulSet(set *appsv1.StatefulSet) *workload {
	w := o.newWorkload(kindStatefulSet, &set.ObjectMeta, &set.Spec.Template, set.Status.ObservedGeneration)
	w.onDelete = set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	w.ordered = set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	w.deadline += seconds(set.Spec.MinReadySeconds)
	w.statusPods = set.Status.Replicas
	w.statusOld = w.statusPods - set.Status.UpdatedReplicas
	for _, object := range o.revisions[set.UID] {
		w.history[object.Name] = fromControllerRevision(object)
	}
	// Not status.currentRevision: that is the old one until a rollout ends, and under OnDelete can be so for ever.
	w.currentKey = set.Status.UpdateRevision
	if !w.observed && len(w.history) > 0 {
		w.currentKey = w.history.find(w.template)
	}
	for _, pod := range o.pods[set.UID] {
		w.addPod(pod.Labels[appsv1.StatefulSetRevisionLabel], pod)
	}
	if update := set.Spec.UpdateStrategy.RollingUpdate; update != nil && update.Partition != nil {
		w.partition = *update.Partition
		if set.Spec.Ordinals != nil {
			w.firstOrdinal = int(set.Spec.Ordinals.Start)
		}
	}
	return w
}

func (o owners) deployment(d *appsv1.Deployment) *workload {
	w := o.newWorkload(kindDeployment, &d.ObjectMeta, &d.Spec.Template, d.Status.ObservedGeneration)
	w.paused = d.Spec.Paused
	if deadline := d.Spec.ProgressDeadlineSeconds; deadline != nil && *deadline != math.MaxInt32 { // That means none.
		w.deadline = seconds(*deadline)
	}
	w.statusPods = d.Status.Replicas
	w.statusOld = w.statusPods - d.Status.UpdatedReplicas
	for _, set := range o.replicaSets[d.UID] {
		w.history[set.Name] = fromReplicaSet(set)
		for _, pod := range o.pods[set.UID] {
			w.addPod(set.Name, pod)
		}
	}
	for _, pod := range o.strays[types.NamespacedName{Namespace: d.Namespace, Name: d.Name}] {
		w.addPod(metav1.GetControllerOfNoCopy(pod).Name, pod)
	}
	template := w.template.DeepCopy()
	delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	w.currentKey = w.history.find(template)
	if o.forbids(resourceReplicaSets) {
		w.pods = nil
	}
	if w.observed { // Otherwise the conditions are about an earlier rollout.
		w.noteConditions(d.Status.Conditions)
	}
	return w
}

func (w *workload) noteConditions(conditions []appsv1.DeploymentCondition) {
	for _, c := range conditions {
		switch {
		case c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue,
			c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse:
			w.failures = append(w.failures, c.Reason+": "+strings.TrimSuffix(c.Message, "."))
		case c.Type == appsv1.DeploymentProgressing:
			w.progressed = c.LastUpdateTime.Time
		}
	}
}
