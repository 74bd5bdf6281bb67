package cli

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/pawl-proxy/pawl/test/cluster"
)

const (
	doctorPodsPerVersion = 20
	doctorTimeout        = `Liveness probe failed: command timed out: "redis-cli ping" timed out after 1s`
	doctorRefusal        = "Readiness probe failed: HTTP probe failed with statuscode: 503"
)

// testProbes has a namespace for the pods on each runtime, so that two contexts can stand for two clusters.
func (b *doctorBed) testProbes(t *testing.T) {
	started := time.Now().Add(-50 * time.Minute)
	before, after := b.addPool(t, "before", "1.7.1", started), b.addPool(t, "after", "1.7.14", started)
	doctorExpect(t, "probes -A", 0, "40 probed pods; no Unhealthy events", "No version stands out.")

	for _, pod := range append(before[:6:6], after[:6]...) {
		b.addEvent(t, pod, doctorRefusal, 4, started.Add(10*time.Minute))
		b.addEvent(t, pod, doctorTimeout, 1, started.Add(15*time.Minute))
	}
	t.Run("evenly spread", func(t *testing.T) {
		doctorExpect(t, "probes -A", 0, "24 Unhealthy events from", "(25m)", "liveness exec 12 0 12", "readiness http 0 48 12",
			"containerd://1.7.1 2 20 6 (30.0%)", "containerd://1.7.14 2 20 6 (30.0%)", "No version stands out.")
	})

	for i, pod := range after[:17] {
		b.addSeries(t, pod, int32(2+i%4), started.Add(5*time.Minute))
	}
	for i, pod := range after[18:] {
		pod.Status = doctorRunning(started, time.Duration(7+4*i)*time.Minute)
		_, err := b.client.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		doctorOK(t, err)
	}
	t.Run("one version stands out", func(t *testing.T) {
		standout := "runtime containerd://1.7.14 stands out for exec probe timeouts: on it: 17 (85.0%) of 20 pods, with 64 timeouts"
		doctorExpect(t, "probes -A", exitFindings, standout, "liveness exec 70 0 23", "after/redis-19 after-1", "11m")
		doctorExpect(t, "probes --context after", 0, "No version can be compared")
		doctorExpect(t, "probes --context before --context after", exitFindings, standout)
		doctorExpect(t, "probes -A --context before --context after", exitFindings, standout, "liveness exec 70 0 23")
		doctorExpect(t, "probes -A -o yaml", exitFindings, "symptom: timeouts")
	})
	t.Run("partial", func(t *testing.T) {
		b.addLimitedContext(t, "no-nodes", "after", []string{"pods", "events"}, nil)
		doctorExpect(t, "probes --context no-nodes", exitTrouble, "liveness exec 64 0 17", "permission to list nodes")
		doctorOK(t, b.client.CoreV1().Nodes().Delete(t.Context(), "after-0", metav1.DeleteOptions{}))
		doctorExpect(t, "probes -n after", 0, "liveness exec 64 0 17", "containerd://1.7.14 1 10", "node after-0: the versions of a deleted node")
	})
}

// addPool makes two nodes with one runtime, their pods, and a namespace and a context of the same name.
func (b *doctorBed) addPool(t *testing.T, name, containerd string, started time.Time) []*corev1.Pod {
	core := b.client.CoreV1()
	b.addNamespace(t, name)
	b.addContext(t, name, cluster.Admin, name)
	for i := range 2 {
		doctorCreate(t, core.Nodes().Create, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d", name, i)},
			Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{
				ContainerRuntimeVersion: "containerd://" + containerd, KubeletVersion: "v1.28.7", KernelVersion: "6.1.79", OSImage: "Ubuntu 22.04.4 LTS",
			}},
		})
	}
	var pods []*corev1.Pod
	for i := range doctorPodsPerVersion {
		pod := doctorCreate(t, core.Pods(name).Create, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("redis-%d", i)},
			Spec: corev1.PodSpec{NodeName: fmt.Sprintf("%s-%d", name, i%2), Containers: []corev1.Container{{
				Name: "main", Image: "redis",
				LivenessProbe:  &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"redis-cli", "ping"}}}},
				ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}},
			}}},
		})
		pod.Status = doctorRunning(started, 5*time.Second)
		pod, err := core.Pods(name).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		doctorOK(t, err)
		pods = append(pods, pod)
	}
	return pods
}

func doctorContainer(pod *corev1.Pod) corev1.ObjectReference {
	return corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: "spec.containers{main}"}
}

// addEvent records failures over twenty minutes as the kubelet does, with a count.
func (b *doctorBed) addEvent(t *testing.T, pod *corev1.Pod, message string, count int32, first time.Time) {
	doctorCreate(t, b.client.CoreV1().Events(pod.Namespace).Create, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: pod.Name}, InvolvedObject: doctorContainer(pod),
		Type: corev1.EventTypeWarning, Reason: "Unhealthy", Message: message,
		Count: count, FirstTimestamp: metav1.NewTime(first), LastTimestamp: metav1.NewTime(first.Add(20 * time.Minute)),
	})
}

// addSeries records timeouts through the newer API, with a series.
func (b *doctorBed) addSeries(t *testing.T, pod *corev1.Pod, count int32, first time.Time) {
	doctorCreate(t, b.client.EventsV1().Events(pod.Namespace).Create, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: pod.Name}, Regarding: doctorContainer(pod),
		Type: corev1.EventTypeWarning, Reason: "Unhealthy", Action: "Probe", Note: doctorTimeout,
		ReportingController: "kubelet", ReportingInstance: pod.Spec.NodeName, EventTime: metav1.NewMicroTime(first),
		Series: &eventsv1.EventSeries{Count: count, LastObservedTime: metav1.NewMicroTime(first.Add(44 * time.Minute))},
	})
}
