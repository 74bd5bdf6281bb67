package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

var recorded = []schema.GroupVersionResource{databases, pools, pods, claims, deployments, replicaSets, statefulSets, revisions}

// A verb is what happened to an object. The first two are damage.
type verb string

const (
	deleted    verb = "deleted"
	scaledDown verb = "scaled down"
	// reowned matters because a claim that is given to a pod goes with that pod.
	reowned verb = "changed the owners of"
	created verb = "created"
)

// A change is something that happened to the restored state.
type change struct {
	verb                      verb
	resource, namespace, name string
	at                        time.Time
}

func (c change) damage() bool { return c.verb == deleted || c.verb == scaledDown }

// contents are the objects of each recorded resource.
type contents map[schema.GroupVersionResource]map[types.UID]*unstructured.Unstructured

func readContents(ctx context.Context, client dynamic.Interface) (contents, error) {
	all := contents{}
	for _, resource := range recorded {
		list, err := client.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		all[resource] = byUID(list)
	}
	return all, nil
}

func byUID(list *unstructured.UnstructuredList) map[types.UID]*unstructured.Unstructured {
	objects := map[types.UID]*unstructured.Unstructured{}
	for i := range list.Items {
		objects[list.Items[i].GetUID()] = &list.Items[i]
	}
	return objects
}

// compare says how an object differs from the snapshot's, if it does. Either is nil where there is no object.
func compare(restored, now *unstructured.Unstructured) (_ verb, differs bool) {
	switch {
	case restored == nil:
		return created, now != nil
	case now == nil || now.GetDeletionTimestamp() != nil:
		return deleted, true
	case replicasOf(now) < replicasOf(restored):
		return scaledDown, true
	default:
		return reowned, !reflect.DeepEqual(now.GetOwnerReferences(), restored.GetOwnerReferences())
	}
}

// A recorder compares a direct list, and then every event of a direct watch, with the snapshot.
type recorder struct {
	restored contents
	watches  []*watchtools.RetryWatcher
	reading  sync.WaitGroup

	mu      sync.Mutex
	changes []change
	err     error
}

func (r *recorder) follow(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) error {
	list, err := client.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	listed := byUID(list)
	for uid, object := range r.restored[resource] {
		r.note(resource, object, listed[uid])
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{WatchFuncWithContext: client.Resource(resource).Watch})
	if err != nil {
		return err
	}
	r.watches = append(r.watches, events)
	r.reading.Go(func() {
		for event := range events.ResultChan() {
			switch object, _ := event.Object.(*unstructured.Unstructured); event.Type {
			case watch.Added, watch.Modified:
				r.note(resource, object, object)
			case watch.Deleted:
				r.note(resource, object, nil)
			default:
				r.mu.Lock()
				r.err = errors.Join(r.err, fmt.Errorf("the record of %s has a gap: %v", resource.Resource, event.Object))
				r.mu.Unlock()
			}
		}
	})
	return nil
}

// note records each kind of change to an object once.
func (r *recorder) note(resource schema.GroupVersionResource, object, now *unstructured.Unstructured) {
	verb, differs := compare(r.restored[resource][object.GetUID()], now)
	found := change{verb: verb, resource: resource.Resource, namespace: object.GetNamespace(), name: object.GetName()}
	r.mu.Lock()
	defer r.mu.Unlock()
	if differs && !slices.ContainsFunc(r.changes, func(known change) bool { known.at = found.at; return known == found }) {
		found.at = time.Now()
		r.changes = append(r.changes, found)
	}
}

func (r *recorder) seen() ([]change, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.changes), r.err
}

func (r *recorder) stop() {
	for _, events := range r.watches {
		events.Stop()
	}
	r.watches = nil
	r.reading.Wait()
}
