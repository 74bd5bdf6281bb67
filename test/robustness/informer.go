package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// convergenceTimeout allows for client-go's longest pause before it lists again.
const convergenceTimeout = 70 * time.Second

// An informer is a client-go informer, and the record of what it tells its handler.
type informer struct {
	cache.SharedIndexInformer
	resource resource
	record   history.Informer
}

// startInformers runs one for each resource and replica. The returned function waits until they equal storage, which
// must be quiet by then, and records them.
func (r *run) startInformers(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var informers []*informer
	var running sync.WaitGroup
	for i := range replicas * len(resources) {
		c := r.connect(fork(r.random), sharedAddress, i%replicas, cluster.User(workers+watchers+i))
		in := newInformer(c, resources[i/replicas])
		informers = append(informers, in)
		running.Go(func() {
			defer c.close()
			in.RunWithContext(ctx)
		})
	}
	return func() {
		patience, done := context.WithTimeout(ctx, convergenceTimeout)
		defer done()
		for _, in := range informers {
			// The validator reports one that does not get there.
			_ = process.Poll(patience, func(ctx context.Context) error { return r.compareWithStorage(ctx, in) })
		}
		cancel()
		running.Wait()
		for _, in := range informers {
			in.record.Final = in.objects()
			r.recorder.record(func(h *history.History) { h.Informers = append(h.Informers, in.record) })
		}
	}
}

func newInformer(c *client, r resource) *informer {
	api := dynamic.NewForConfigOrDie(c.config).Resource(schema.GroupVersionResource{Group: r.group, Version: "v1", Resource: r.name}).Namespace(namespace)
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return persist(ctx, func() (runtime.Object, error) { return api.List(ctx, options) })
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return persist(ctx, func() (watch.Interface, error) { return api.Watch(ctx, options) })
		},
	}
	in := &informer{resource: r, record: history.Informer{Client: c.Client, Resource: r.name}}
	in.SharedIndexInformer = cache.NewSharedIndexInformer(
		cache.ToListWatcherWithWatchListSemantics(source, listsFirst(c.random.IntN(2) == 0)), &unstructured.Unstructured{}, 0, nil)
	note := func(object any) {
		if meta, ok := object.(metav1.Object); ok {
			in.record.Events = append(in.record.Events, history.Event{Type: history.Modified, Object: objectOf(meta), At: c.recorder.now()})
		}
	}
	// It fails only on an informer that has stopped.
	_, _ = in.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, object any) { note(object) }})
	return in
}

// listsFirst makes an informer start with a list at revision 0, as before client-go 0.35, and not with a streaming list.
type listsFirst bool

func (l listsFirst) IsWatchListSemanticsUnSupported() bool { return bool(l) }

// persist repeats a request that gets a 503 or no answer. client-go would too, but with pauses that grow to a minute.
func persist[T any](ctx context.Context, request func() (T, error)) (T, error) {
	for {
		result, err := request()
		answered := err == nil || errors.As(err, new(*apierrors.StatusError)) && !apierrors.IsServiceUnavailable(err)
		if answered || !sleep(ctx, errorPause) {
			return result, err
		}
	}
}

func (in *informer) objects() (objects []history.Object) {
	for _, object := range in.GetStore().List() {
		if meta, ok := object.(metav1.Object); ok {
			objects = append(objects, objectOf(meta))
		}
	}
	return objects
}

func (r *run) compareWithStorage(ctx context.Context, in *informer) error {
	stored, at, err := revisionsOf(ctx, r.cluster.Etcd.Client, in.resource)
	if err != nil {
		return err
	}
	in.record.Until = at
	var held []int64
	for _, object := range in.objects() {
		held = append(held, object.Revision)
	}
	if slices.Sort(held); !slices.Equal(held, stored) {
		return errors.New("the informer differs from storage")
	}
	return nil
}
