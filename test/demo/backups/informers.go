package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
)

// A controller is the operator in the manner of Kubernetes' sample-controller.
type controller struct {
	client    kubernetes.Interface
	databases cache.Store
	pods      corelisters.PodLister
	queue     workqueue.TypedRateLimitingInterface[string]
}

// runInformers fills its informers while it stands by.
func runInformers(ctx context.Context, config *rest.Config, namespace string, e election) error {
	client := kubernetes.NewForConfigOrDie(config)
	parents := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), databases, namespace, 0, nil, nil).Informer()
	children := coreinformers.NewPodInformer(client, namespace, 0, nil)
	c := &controller{
		client: client, databases: parents.GetStore(), pods: corelisters.NewPodLister(children.GetIndexer()),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()),
	}
	context.AfterFunc(ctx, c.queue.ShutDown)
	enqueue := func(database any) { c.queue.Add(cache.MetaObjectToName(database.(metav1.Object)).String()) }
	if _, err := parents.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue}); err != nil {
		return err
	}
	go parents.RunWithContext(ctx)
	go children.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), parents.HasSynced, children.HasSynced) {
		return ctx.Err()
	}
	if e.name == "" {
		c.work(ctx)
		return nil
	}
	return c.workAsLeader(ctx, e)
}

func (c *controller) workAsLeader(ctx context.Context, e election) error {
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: e.name},
			Client:    c.client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: rand.Text()},
		},
		LeaseDuration: e.duration, RenewDeadline: e.renewDeadline, RetryPeriod: e.retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: c.work, OnStoppedLeading: func() {}},
	})
	if ctx.Err() == nil {
		return errors.New("leader election lost")
	}
	return nil
}

func (c *controller) work(ctx context.Context) {
	log.Print("Starting workers")
	for ctx.Err() == nil {
		key, stopped := c.queue.Get()
		if stopped {
			return
		}
		switch again, err := c.reconcile(ctx, key); {
		case err != nil:
			log.Print(err)
			c.queue.AddRateLimited(key)
		case again:
			c.queue.Add(key)
		default:
			c.queue.Forget(key)
		}
		c.queue.Done(key)
	}
}

func (c *controller) reconcile(ctx context.Context, key string) (again bool, err error) {
	stored, exists, err := c.databases.GetByKey(key)
	if !exists {
		return false, err
	}
	database := stored.(metav1.Object)
	pods, err := c.pods.List(labels.SelectorFromSet(labelsOf(database.GetName())))
	if err != nil {
		return false, err
	}
	return keepBackup(database, len(pods), func(pod *corev1.Pod) error {
		_, err := c.client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}
