package doctor

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// finished reports whether a pod is a leftover that will run no more, such as an evicted one.
func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// condition returns the zero condition where the pod has none of that type.
func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// readySince returns the zero time for a pod that is not ready.
func readySince(pod *corev1.Pod) time.Time {
	if c := condition(pod, corev1.PodReady); c.Status == corev1.ConditionTrue {
		return later(c.LastTransitionTime.Time, pod.CreationTimestamp.Time)
	}
	return time.Time{}
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// The states of a pod that are not the reason of a waiting container.
const (
	stateReady       = "Ready"
	stateNotReady    = "NotReady"
	stateTerminating = "Terminating"
	stateUnscheduled = "Unscheduled"
)

// podState says in one word how a pod is doing.
func podState(pod *corev1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return stateTerminating
	case !readySince(pod).IsZero():
		return stateReady
	}
	for _, status := range containerStatuses(pod) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	if pod.Spec.NodeName == "" {
		return cmp.Or(condition(pod, corev1.PodScheduled).Reason, stateUnscheduled)
	}
	return stateNotReady
}

// nodeOf returns the node that a pod is on, or the only one that it can go to: the DaemonSet controller names each
// pod's node in its affinity, and leaves the binding to the scheduler.
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil {
		return pod.Spec.NodeName
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return ""
	}
	var node string
	for _, term := range required.NodeSelectorTerms { // Terms are alternatives, so all must agree.
		i := slices.IndexFunc(term.MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
		})
		if i < 0 || node != "" && node != term.MatchFields[i].Values[0] {
			return ""
		}
		node = term.MatchFields[i].Values[0]
	}
	return node
}
