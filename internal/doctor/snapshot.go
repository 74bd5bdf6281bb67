package doctor

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// The resources that the reports list, as RBAC names them.
const (
	resourcePods                = "pods"
	resourceNodes               = "nodes"
	resourceEvents              = "events"
	resourceDaemonSets          = "daemonsets"
	resourceStatefulSets        = "statefulsets"
	resourceDeployments         = "deployments"
	resourceReplicaSets         = "replicasets"
	resourceControllerRevisions = "controllerrevisions"
)

// Target names what a report is about.
type Target struct {
	// Kubeconfig and Context are as the user gave them, and empty for the defaults. Suggested commands repeat them.
	Kubeconfig string
	Context    string
	// Namespace is empty for all namespaces.
	Namespace string
}

// Snapshot is what was read from one cluster. Each report fills only the lists that it needs.
type Snapshot struct {
	Target
	Time time.Time

	Pods                []corev1.Pod
	Nodes               []corev1.Node
	Events              []corev1.Event
	DaemonSets          []appsv1.DaemonSet
	StatefulSets        []appsv1.StatefulSet
	Deployments         []appsv1.Deployment
	ReplicaSets         []appsv1.ReplicaSet
	ControllerRevisions []appsv1.ControllerRevision

	// Forbidden names the resources that the credential may not list.
	Forbidden []string
}

func (s *Snapshot) forbids(resource string) bool { return slices.Contains(s.Forbidden, resource) }

func (s *Snapshot) nodesByName() map[string]*corev1.Node {
	nodes := make(map[string]*corev1.Node, len(s.Nodes))
	for i := range s.Nodes {
		nodes[s.Nodes[i].Name] = &s.Nodes[i]
	}
	return nodes
}

// Gap is something that a report lacks, and what that costs.
type Gap struct {
	Context string `json:"context,omitempty"`
	What    string `json:"what"`
	Effect  string `json:"effect"`
	// HidesFindings is set where a report without findings cannot be called clean.
	HidesFindings bool `json:"hidesFindings,omitempty"`
}

// permissionGap describes a resource that s forbids.
func (s *Snapshot) permissionGap(resource, effect string, hidesFindings bool) Gap {
	what := "permission to list " + resource
	switch {
	case resource == resourceNodes:
	case s.Namespace == "":
		what += " in all namespaces"
	default:
		what += " in namespace " + s.Namespace
	}
	return Gap{Context: s.Context, What: what, Effect: effect, HidesFindings: hidesFindings}
}

// Count joins a number and a noun: "1 pod", "2 pods".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// earlier takes the zero time as unknown.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
