package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// reconcilers are the users that --events-first names.
	reconcilers = 4
	// reconcilerPause is what one waits between writes.
	reconcilerPause = 100 * time.Millisecond
)

func reconciler(n int) cluster.Credential { return cluster.User(users + n) }

func reconcilerUsers() (all []string) {
	for n := range reconcilers {
		all = append(all, reconciler(n).User)
	}
	return all
}

// reconcile is one life of a process that writes a resource and has two watches of it.
func (r *run) reconcile(ctx context.Context, random *rand.Rand, n int) {
	ctx, cancel := context.WithTimeout(ctx, between(random, 2*time.Second, 8*time.Second))
	defer cancel()
	c, resource := r.connect(random, newAddress(), n%replicas, reconciler(n)), pick(random, resources)
	defer c.close()
	defer c.startWatches(ctx, anyOpening, resource, resource)()
	for sleep(ctx, reconcilerPause) {
		c.change(ctx, resource)
	}
}

// startWatches follows all of the first resource and some scope of each other, and lists again at once after a 410.
// The watches outlast ctx, and so the last request of the process.
func (c *client) startWatches(ctx context.Context, opens opening, of ...resource) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	for i, resource := range of {
		own, scope := *c, history.Scope{Resource: resource.name}
		if own.random = fork(c.random); i > 0 {
			scope = own.scope(resource)
		}
		running.Go(func() {
			for ; ctx.Err() == nil; sleep(ctx, errorPause) {
				w := newWatcher(&own, resource, scope)
				w.watch.Informer, w.opens = i, opens
				w.follow(ctx)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}
