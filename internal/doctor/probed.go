package doctor

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// LateAfter is how long a pod may take to become ready, beyond its probes' initial delay, before it counts as late.
	LateAfter = 2 * time.Minute
	// eventTTL is the apiserver's default for how long it keeps an event after its last update.
	eventTTL = time.Hour
)

// probedPod is a pod that has probes, with their failures.
type probedPod struct {
	*corev1.Pod
	node     *corev1.Node // nil if unknown
	specs    []probeSpec
	failures []failure
}

func (p *probedPod) uses(handler string) bool {
	return slices.ContainsFunc(p.specs, func(spec probeSpec) bool { return spec.handler == handler })
}

// started returns when the last container began to run, so that image pulls, init containers and the time before a
// restart are not blamed on probes.
func (p *probedPod) started() time.Time {
	var started time.Time
	for _, status := range containerStatuses(p.Pod) {
		if running := status.State.Running; running != nil {
			started = later(started, running.StartedAt.Time)
		}
	}
	if started.IsZero() && p.Status.StartTime != nil {
		return p.Status.StartTime.Time
	}
	return started
}

// due returns the time by which the pod should have been ready, or the zero time if it has not started.
func (p *probedPod) due() time.Time {
	started := p.started()
	if started.IsZero() {
		return started
	}
	var delay time.Duration
	for _, spec := range p.specs {
		if spec.kind != liveness {
			delay = max(delay, spec.initialDelay)
		}
	}
	return started.Add(delay + LateAfter)
}

// lateBy returns how long after its start a late pod became ready, and 0 for any other.
func (p *probedPod) lateBy() time.Duration {
	ready := condition(p.Pod, corev1.ContainersReady) // Ready also waits for readiness gates, which are not probes.
	if ready.Status == "" {
		ready = condition(p.Pod, corev1.PodReady)
	}
	at, due := ready.LastTransitionTime.Time, p.due()
	if ready.Status != corev1.ConditionTrue || due.IsZero() || !at.After(due) {
		return 0
	}
	// A pod keeps only its last transition, so one that was ready at once and lapsed later looks the same. Failures
	// that began after it was due show a lapse. With no event to go by, so does a very long wait.
	var failingSince time.Time
	for _, f := range p.failures {
		if f.probe != liveness && f.first.Before(at) {
			failingSince = earlier(failingSince, f.first)
		}
	}
	if failingSince.After(due) || failingSince.IsZero() && at.Sub(due) > eventTTL {
		return 0
	}
	return at.Sub(p.started())
}

// routine reports whether a failure is part of starting or stopping. New nodes are full of new pods, so without this
// every upgrade would stand out.
func (p *probedPod) routine(f failure) bool {
	return !f.timeout && f.probe != liveness && (p.DeletionTimestamp != nil || !f.last.After(p.due()))
}

// tally adds up the failures that match. perHour scales a count that spans more than an hour down to one: an event that
// keeps recurring is never dropped, so an old pod's count can cover weeks.
func (p *probedPod) tally(match func(failure) bool) (count int, perHour float64) {
	for _, f := range p.failures {
		if match(f) {
			count += f.count
			perHour += float64(f.count) / max(1, f.last.Sub(f.first).Hours())
		}
	}
	return count, perHour
}

// eventKey is how an event names its pod. A StatefulSet reuses names, so the UID decides where there is one.
func eventKey(namespace, name, uid string) string { return cmp.Or(uid, namespace+"/"+name) }

// eventKeys returns every key under which events may name the pod. The kubelet knows a static pod by another UID than
// that of its mirror in the API.
func (p *probedPod) eventKeys() []string {
	return []string{
		eventKey(p.Namespace, p.Name, ""),
		eventKey(p.Namespace, p.Name, string(p.UID)),
		eventKey(p.Namespace, p.Name, p.Annotations[corev1.MirrorPodAnnotationKey]),
	}
}
