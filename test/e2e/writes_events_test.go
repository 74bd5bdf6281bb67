package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/dynamicinformer"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const (
	// eventLag is between the time that soon allows and eventBound, after which pawl answers anyway.
	eventLag, eventBound = 700 * time.Millisecond, 2 * time.Second
	childName            = "child"
)

var childPods = corev1.SchemeGroupVersion.WithResource("pods")

// A watchForm is how an informer asks for its objects.
type watchForm struct {
	labels, fields string
	metadataOnly   bool
}

func (f watchForm) start(tb testing.TB, through cluster.Endpoint, as cluster.Credential, resource schema.GroupVersionResource, namespace string) cache.Store {
	tb.Helper()
	selectors := func(o *metav1.ListOptions) { o.LabelSelector, o.FieldSelector = f.labels, f.fields }
	informer := dynamicinformer.NewFilteredDynamicInformer(through.Dynamic(as), resource, namespace, 0, nil, selectors).Informer()
	if f.metadataOnly {
		informer = metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(through.Config(as)), resource, namespace, 0, nil, selectors).Informer()
	}
	return runInformer(tb, informer)
}

// runInformer returns once the informer has synced.
func runInformer(tb testing.TB, informer cache.SharedInformer) cache.Store {
	tb.Helper()
	var running sync.WaitGroup
	tb.Cleanup(running.Wait)
	running.Go(func() { informer.RunWithContext(tb.Context()) })
	eventually(tb, func(context.Context) error { return lacking(fmt.Sprint("synced ", informer.HasSynced()), "true") })
	return informer.GetStore()
}

// A parent is a user that writes one pod in a namespace of its own, and has an informer there.
type parent struct {
	watchForm
	as        cluster.Credential
	namespace string
	pods      typedv1.PodInterface
	informer  cache.Store
	child     *corev1.Pod
}

func newParent(t *testing.T, c *cluster.Cluster, p *guarded, form watchForm) *parent {
	t.Helper()
	w := &parent{watchForm: form, as: newUser(t, c, allRights), namespace: newNamespace(t, c)}
	w.pods, w.informer = p.Client(w.as).CoreV1().Pods(w.namespace), form.start(t, p.Endpoint, w.as, childPods, w.namespace)
	return w
}

func (w *parent) create(ctx context.Context) (*corev1.Pod, error) {
	return w.pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: childName, Labels: map[string]string{"mine": "yes"}, Finalizers: []string{"example.com/keep"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: childName, Image: childName}}},
	}, metav1.CreateOptions{})
}

func (w *parent) patch(patch string, subresources ...string) func(context.Context) (*corev1.Pod, error) {
	return func(ctx context.Context) (*corev1.Pod, error) {
		return w.pods.Patch(ctx, childName, mergePatch, []byte(patch), metav1.PatchOptions{}, subresources...)
	}
}

// sees makes a write, which returns the child or nil if that is gone. It reports whether the informer then shows it.
func (w *parent) sees(t *testing.T, write func(context.Context) (*corev1.Pod, error)) (seen bool, took time.Duration) {
	t.Helper()
	began := time.Now()
	child, err := write(t.Context())
	must(t, err)
	took, w.child = time.Since(began), child
	want := ""
	if child != nil && (w.labels == "" || child.Labels["mine"] == "yes") && (w.fields == "" || child.Status.Phase == corev1.PodPending) {
		want = child.ResourceVersion
	}
	return soon(func() bool {
		held, ok, _ := w.informer.GetByKey(w.namespace + "/" + childName)
		return !ok && want == "" || ok && held.(metav1.Object).GetResourceVersion() == want
	}), took
}

// life is every kind of write, in and out of both selectors.
func (w *parent) life() []func(context.Context) (*corev1.Pod, error) {
	return []func(context.Context) (*corev1.Pod, error){
		w.create,
		func(ctx context.Context) (*corev1.Pod, error) {
			w.child.Annotations = map[string]string{"updated": "yes"}
			return w.pods.Update(ctx, w.child, metav1.UpdateOptions{})
		},
		w.patch(`{"metadata": {"labels": {"mine": "no"}}}`),
		w.patch(`{"metadata": {"labels": {"mine": "yes"}}}`),
		w.patch(`{"status": {"phase": "Running"}}`, "status"),
		w.patch(`{"status": {"phase": "Pending"}}`, "status"),
		func(ctx context.Context) (*corev1.Pod, error) {
			if err := w.pods.Delete(ctx, childName, metav1.DeleteOptions{}); err != nil {
				return nil, err
			}
			return w.pods.Get(ctx, childName, metav1.GetOptions{})
		},
		func(ctx context.Context) (*corev1.Pod, error) {
			_, err := w.patch(`{"metadata": {"finalizers": null}}`)(ctx)
			return nil, err
		},
		func(ctx context.Context) (*corev1.Pod, error) {
			w.child = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: childName, Labels: map[string]string{"mine": "yes"}}}
			w.child.Spec.Containers = []corev1.Container{{Name: childName, Image: childName}}
			return w.pods.Create(ctx, w.child, metav1.CreateOptions{})
		},
		func(ctx context.Context) (*corev1.Pod, error) {
			return nil, w.pods.Delete(ctx, childName, metav1.DeleteOptions{})
		},
	}
}

func eventsFirstStory(t *testing.T, c *cluster.Cluster) {
	parents := map[string]*parent{}
	for way, flag := range map[string]string{"cached": "--cache=pods", "relayed": "--cache=none"} {
		p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1], Flags: []string{"--events-first=*", flag}})
		if way == "cached" {
			awaitCached(t, connect(t, p.Endpoint, cluster.Admin), rawRequest{path: "/api/v1/pods?resourceVersion=0"})
		}
		for name, form := range map[string]watchForm{
			"whole": {}, "by label": {labels: "mine=yes"}, "by field": {fields: "status.phase=Pending"}, "metadata": {metadataOnly: true},
		} {
			parents[way+" "+name] = newParent(t, c, p, form)
		}
	}
	c.APIServers[0].Relay.Delay(eventLag)
	concurrently(t, parents, func(t *testing.T, w *parent) {
		for step, write := range w.life() {
			if seen, took := w.sees(t, write); !seen && took < eventBound {
				t.Errorf("write %d was answered after %s, before its event", step, took)
			}
		}
	})
}

func stalledEventsStory(t *testing.T, c *cluster.Cluster) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1], Flags: []string{"--events-first=*"}})
	waiting, impatient := newParent(t, c, p, watchForm{}), newParent(t, c, p, watchForm{})
	innocent, selective := newParent(t, c, p, watchForm{}), newParent(t, c, p, watchForm{labels: "mine=never"})
	unguarded := map[*parent]*guarded{}
	for _, flags := range [][]string{nil, {"--events-first=*", "--mode=observe"}} {
		other := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1], Flags: flags})
		unguarded[newParent(t, c, other, watchForm{})] = other
	}
	innocent.sees(t, innocent.create)
	before := p.session(t, innocent.as).GetWrites().GetEarlyAnswers().GetMissed()
	c.APIServers[0].Relay.Hold("/registry/pods")

	for w, p := range unguarded {
		if seen, _ := w.sees(t, w.create); seen || p.session(t, w.as).GetWrites().GetEarlyAnswers().GetObserved() != 1 {
			t.Errorf("with %q, seen is %t and the counts are %v", p.Flags, seen, p.session(t, w.as).GetWrites())
		}
	}
	if _, took := waiting.sees(t, waiting.create); took < eventBound || p.session(t, waiting.as).GetWrites().GetEarlyAnswers().GetMissed() != 1 {
		t.Errorf("the answer came after %s, and the counts are %v", took, p.session(t, waiting.as).GetWrites())
	}

	// Had any of these waited, it would have been missed.
	_, unchanged := innocent.pods.Update(t.Context(), innocent.child, metav1.UpdateOptions{})
	_, noOp := innocent.patch(`{}`)(t.Context())
	_, unselected := selective.create(t.Context())
	dryRun := innocent.pods.Delete(t.Context(), childName, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	_, unwatched := p.Client(innocent.as).CoreV1().Pods("default").Create(t.Context(),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: innocent.namespace}, Spec: innocent.child.Spec}, metav1.CreateOptions{})
	must(t, errors.Join(unchanged, noOp, unselected, dryRun, unwatched))
	for w, want := range map[*parent]uint64{innocent: before, selective: 0} {
		if missed := p.session(t, w.as).GetWrites().GetEarlyAnswers().GetMissed(); missed != want {
			t.Errorf("%d writes that have no event waited for one", missed-want)
		}
	}

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	answered := inBackground(t, func(context.Context) error {
		_, err := impatient.pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "once-"}, Spec: innocent.child.Spec}, metav1.CreateOptions{})
		return err
	})
	stored := shelfOf(c.APIServers[1].Endpoint, childPods, "Pod", impatient.namespace)
	one := func(ctx context.Context) error {
		contents, err := stored.contents(ctx, "")
		return errors.Join(err, lacking(fmt.Sprintf("stored: %d.", len(contents)), ": 1."))
	}
	eventually(t, one)
	hangUp()
	<-answered
	c.APIServers[0].Relay.Heal()
	eventually(t, func(context.Context) error { return lacking(fmt.Sprint(impatient.informer.ListKeys()), "once-") })
	must(t, one(t.Context()))
}

// Whichever apiserver feeds the watch, it is the stalled one in one of two turns.
func lateEventStory(t *testing.T, c *cluster.Cluster) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--events-first=*"}})
	w := newParent(t, c, p, watchForm{})
	w.sees(t, w.create)
	eventually(t, func(context.Context) (err error) {
		for _, stalled := range c.APIServers {
			stalled.Relay.Hold("/registry/pods")
			if _, took := w.sees(t, w.patch(fmt.Sprintf(`{"metadata": {"annotations": {"at": "%d"}}}`, time.Now().UnixNano()))); took >= eventBound {
				err = fmt.Errorf("the answer took %s", took)
			}
			stalled.Relay.Heal()
		}
		return err
	})
	adminWantMetrics(t, p.Pawl, `reason="lagging"`)
}
