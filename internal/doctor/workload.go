package doctor

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The kinds of workload.
const (
	kindDaemonSet   = "DaemonSet"
	kindStatefulSet = "StatefulSet"
	kindDeployment  = "Deployment"
)

// labelTemplateGeneration is on a DaemonSet's pods, and counts the changes to its template.
const labelTemplateGeneration = "pod-template-generation"

// defaultProgressDeadline is a Deployment's default. DaemonSets and StatefulSets have no deadline of their own.
const defaultProgressDeadline = 10 * time.Minute

// workload is a DaemonSet, a StatefulSet or a Deployment, reduced to what they have in common.
type workload struct {
	*metav1.ObjectMeta
	kind     string
	template *corev1.PodTemplateSpec
	observed bool // The controller has seen the latest spec.

	history    history
	currentKey string // "" if the template has no revision yet
	// pods holds the live pods by their key in history. It is nil where they cannot be told apart, and then only the
	// status's counts are known.
	pods                  map[string][]*corev1.Pod
	statusPods, statusOld int32

	onDelete, paused bool
	ordered          bool // The controller does nothing while any pod is not ready.
	partition        int32
	firstOrdinal     int
	deadline         time.Duration
	progressed       time.Time // as the controller recorded it
	failures         []string  // the controller's own word that it is stuck
}

func (w *workload) title() string { return w.kind + " " + w.Namespace + "/" + w.Name }

// current returns the revision that pods should be on.
func (w *workload) current() revision {
	r, ok := w.history[w.currentKey]
	if !ok {
		r = revision{name: w.revisionName(w.currentKey), promoted: lastWrite(w.ObjectMeta, "template")}
	}
	if r.template == nil {
		r.template = w.template
	}
	return r
}

// revisionName returns the name of the object that holds, or held, a revision.
func (w *workload) revisionName(key string) string {
	if w.kind == kindDaemonSet && key != "" {
		return w.Name + "-" + key
	}
	return key
}

// holds reports whether a StatefulSet's partition keeps a pod on its revision. It counts from the first ordinal.
func (w *workload) holds(pod *corev1.Pod) bool {
	return w.partition > 0 && ordinal(pod)-w.firstOrdinal < int(w.partition)
}

// ordinal returns the number that ends the name of a StatefulSet's pod.
func ordinal(pod *corev1.Pod) int {
	n, _ := strconv.Atoi(pod.Name[strings.LastIndex(pod.Name, "-")+1:]) // Other pods all get 0.
	return n
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
