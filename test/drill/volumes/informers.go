package main

import (
	"context"
	"log"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// runInformers is a controller in the manner of Kubernetes' sample-controller.
func runInformers(ctx context.Context, config *rest.Config, namespace, writeAs string) error {
	writing := rest.CopyConfig(config)
	writing.Impersonate.UserName = writeAs
	writer, err := client.New(writing, client.Options{})
	if err != nil {
		return err
	}
	parents := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), databases, namespace, 0, nil, nil).Informer()
	children := coreinformers.NewPersistentVolumeClaimInformer(kubernetes.NewForConfigOrDie(config), namespace, 0, nil)

	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(any) { queue.Add(namespace + "/" + name) }
	for _, informer := range []cache.SharedIndexInformer{parents, children} {
		handler := cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, now any) { enqueue(now) }, DeleteFunc: enqueue}
		if _, err := informer.AddEventHandler(handler); err != nil {
			return err
		}
		go informer.RunWithContext(ctx)
	}
	if !cache.WaitForCacheSync(ctx.Done(), parents.HasSynced, children.HasSynced) {
		return ctx.Err()
	}

	reconcile := func(key string) error {
		database, exists, err := parents.GetStore().GetByKey(key)
		if !exists {
			return err
		}
		volumes, err := corelisters.NewPersistentVolumeClaimLister(children.GetIndexer()).List(labels.Everything())
		if err != nil {
			return err
		}
		return converge(ctx, writer, database.(*unstructured.Unstructured), volumes)
	}
	for {
		key, stopped := queue.Get()
		if stopped {
			return nil
		}
		if err := reconcile(key); err != nil {
			log.Print(err)
			queue.AddRateLimited(key)
		} else {
			queue.Forget(key)
		}
		queue.Done(key)
	}
}
