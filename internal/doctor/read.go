package doctor

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

const (
	pageSize = 500
	// listAttempts bounds how often a list starts again because its continue token was compacted away.
	listAttempts = 3
)

// ReadWorkloads reads what [Rollouts] needs. A list that is forbidden is noted in the snapshot and is no error.
func ReadWorkloads(ctx context.Context, client kubernetes.Interface, target Target) (*Snapshot, error) {
	r := newReader(client, target)
	s, core, apps := r.snapshot, client.CoreV1(), client.AppsV1()
	// Pods, then their owners, then the owners' histories: if a rollout starts meanwhile, no pod is newer than the
	// template that it is compared with, and no template is newer than its history.
	s.Pods = list(ctx, r, resourcePods, "", core.Pods(s.Namespace).List, trimPod)
	collect(ctx, r, &s.DaemonSets, resourceDaemonSets, apps.DaemonSets(s.Namespace).List)
	collect(ctx, r, &s.StatefulSets, resourceStatefulSets, apps.StatefulSets(s.Namespace).List)
	collect(ctx, r, &s.Deployments, resourceDeployments, apps.Deployments(s.Namespace).List)
	collect(ctx, r, &s.ControllerRevisions, resourceControllerRevisions, apps.ControllerRevisions(s.Namespace).List)
	collect(ctx, r, &s.ReplicaSets, resourceReplicaSets, apps.ReplicaSets(s.Namespace).List)
	s.Nodes = list(ctx, r, resourceNodes, "", core.Nodes().List, trimNode)
	return r.finish(ctx)
}

// ReadProbes reads what [Probes] needs. A list that is forbidden is noted in the snapshot and is no error.
func ReadProbes(ctx context.Context, client kubernetes.Interface, target Target) (*Snapshot, error) {
	r := newReader(client, target)
	s, core := r.snapshot, client.CoreV1()
	// events.k8s.io serves the same stored objects, so reading it too would count each twice.
	s.Events = list(ctx, r, resourceEvents, "reason="+reasonUnhealthy, core.Events(s.Namespace).List, trimEvent)
	s.Pods = list(ctx, r, resourcePods, "", core.Pods(s.Namespace).List, trimPod)
	s.Nodes = list(ctx, r, resourceNodes, "", core.Nodes().List, trimNode)
	return r.finish(ctx)
}

// reader fills one snapshot. After its first error it reads no more.
type reader struct {
	client   kubernetes.Interface
	snapshot *Snapshot
	err      error
}

func newReader(client kubernetes.Interface, target Target) *reader {
	return &reader{client: client, snapshot: &Snapshot{Target: target}}
}

func (r *reader) finish(ctx context.Context) (*Snapshot, error) {
	if r.err != nil {
		return nil, r.err
	}
	s := r.snapshot
	// A mistyped namespace lists as empty, and a weekly job would call it clean for ever.
	if s.Namespace != "" && len(s.Pods) == 0 {
		if _, err := r.client.CoreV1().Namespaces().Get(ctx, s.Namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("namespace %q does not exist; name another with -n, or use -A", s.Namespace)
		}
	}
	s.Time = time.Now()
	return s, nil
}

// lister is the List method of a typed client.
type lister[L runtime.Object] func(context.Context, metav1.ListOptions) (L, error)

// collect lists whole objects.
func collect[T any, L runtime.Object](ctx context.Context, r *reader, into *[]T, resource string, page lister[L]) {
	*into = list(ctx, r, resource, "", page, func(*T) {})
}

// list returns every item or none, each trimmed as its page arrives.
func list[T any, L runtime.Object](ctx context.Context, r *reader, resource, fields string, page lister[L], trim func(*T)) []T {
	for attempt := 1; r.err == nil; attempt++ {
		items, err := listOnce(ctx, fields, page, trim)
		switch {
		case err == nil:
			return items
		case apierrors.IsForbidden(err):
			r.snapshot.Forbidden = append(r.snapshot.Forbidden, resource)
			return nil
		case !apierrors.IsResourceExpired(err) || attempt == listAttempts:
			r.err = fmt.Errorf("list %s: %w; %s", resource, err, advice(err))
		}
	}
	return nil
}

func advice(err error) string {
	if apierrors.IsUnauthorized(err) {
		return "renew the kubeconfig's credential"
	}
	return "check that the cluster is up, and try again"
}

func listOnce[T any, L runtime.Object](ctx context.Context, fields string, page lister[L], trim func(*T)) ([]T, error) {
	var items []T
	// With no resourceVersion, the list is a quorum read.
	options := metav1.ListOptions{Limit: pageSize, FieldSelector: fields}
	for {
		got, err := page(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(got, func(object runtime.Object) error {
			item, ok := any(object).(*T)
			if !ok {
				return fmt.Errorf("unexpected item of type %T", object)
			}
			trim(item)
			items = append(items, *item)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if options.Continue, err = meta.NewAccessor().Continue(got); err != nil || options.Continue == "" {
			return items, err
		}
	}
}

// trimPod drops the bulk of a pod, none of which a report uses.
func trimPod(pod *corev1.Pod) {
	pod.ManagedFields, pod.Spec.Volumes, pod.Spec.Tolerations = nil, nil, nil
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, LivenessProbe: c.LivenessProbe, ReadinessProbe: c.ReadinessProbe, StartupProbe: c.StartupProbe,
			}
		}
	}
}

func trimNode(node *corev1.Node) { node.ManagedFields, node.Status.Images = nil, nil }

func trimEvent(event *corev1.Event) { event.ManagedFields = nil }
