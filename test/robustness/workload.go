package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// Workers come in pairs that share a user, and so a session. The first writingWorkers also write.
	workers, writingWorkers = 24, 8
	watchers                = 32
	// users counts those of workers, watchers, informers and controllers, in that order. The reconcilers' follow.
	users = workers + watchers + 2*replicas + controllers
	// errorPause keeps a client that is refused from spinning.
	errorPause = 100 * time.Millisecond
)

// outsider has no rights. The users before it have all that they need.
var outsider = cluster.User(100)

// startWorkload runs the clients until the returned function is called.
func (r *run) startWorkload(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	start := func(role func(*rand.Rand)) {
		random := fork(r.random)
		running.Go(func() {
			for ctx.Err() == nil {
				role(random)
			}
		})
	}
	for i := range workers {
		start(func(random *rand.Rand) { r.work(ctx, random, cluster.User(i/2), i < writingWorkers, r.options.pause) })
	}
	start(func(random *rand.Rand) { r.work(ctx, random, outsider, false, 10*r.options.pause) })
	for i := range watchers {
		start(func(random *rand.Rand) { r.watch(ctx, random, cluster.User(workers+i)) })
	}
	for _, ctl := range r.controllers {
		start(func(random *rand.Rand) { r.control(ctx, random, ctl) })
	}
	for n := range candidates {
		start(func(random *rand.Rand) { r.stand(ctx, random, n) })
	}
	for n := range reconcilers {
		start(func(random *rand.Rand) { r.reconcile(ctx, random, n) })
	}
	// These go on writing while pawl's clients are stuck, and make changes that pawl learns of from no request.
	for _, server := range r.cluster.APIServers {
		start(func(random *rand.Rand) {
			c := newClient(r.recorder, random, sharedAddress, newFront(server.Endpoint), history.Direct, cluster.Admin)
			defer c.close()
			for sleep(ctx, 6*r.options.pause) {
				if _, poisoned := r.leftPoisoned.Load(server); poisoned || !c.change(ctx, pick(random, resources)).Succeeded() {
					sleep(ctx, errorPause)
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *run) connect(random *rand.Rand, from netip.Addr, replica int, as cluster.Credential) *client {
	return newClient(r.recorder, random, from, r.fronts[replica], replica, as)
}

// work is one life of a process that reads, and perhaps writes.
func (r *run) work(ctx context.Context, random *rand.Rand, as cluster.Credential, writes bool, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, between(random, 300*time.Millisecond, 6*time.Second))
	defer cancel()
	replica, from := random.IntN(replicas), sharedAddress
	if writes {
		// At the address of a process from before a restore, its writes would be refused.
		from = newAddress()
	}
	clients := []*client{r.connect(random, from, replica, as)}
	if r.options.linearizable() {
		clients = append(clients, r.connect(random, from, (replica+1)%replicas, as))
	}
	for _, c := range clients {
		defer c.close()
	}
	seen := map[resource]int64{}
	for sleep(ctx, pause) {
		c, resource := pick(random, clients), pick(random, resources)
		var op *history.Operation
		if writes && random.IntN(8) == 0 {
			op = c.change(ctx, resource)
		} else {
			op = c.read(ctx, resource, seen[resource])
		}
		if op.Code == 0 || op.Code > http.StatusConflict {
			// As a reflector does, it gives up its revisions: they may be from before a restore.
			clear(seen)
			sleep(ctx, errorPause)
		} else if op.Revision > 0 {
			seen[resource] = op.Revision
		}
	}
}

// read makes a get or a list in some form. seen is the revision of an earlier list, or 0.
func (c *client) read(ctx context.Context, r resource, seen int64) *history.Operation {
	form, asked := history.Any, int64(0)
	switch n := c.random.IntN(20); {
	case n < 3:
		form = history.Quorum
	case n < 6 && seen > 0:
		form, asked = history.NotOlderThan, seen
	case n < 7 && seen > 0:
		return c.list(ctx, r, c.scope(r), history.Exact, seen)
	}
	if c.random.IntN(3) > 0 {
		return c.get(ctx, r, pick(c.random, names), form, asked)
	}
	return c.list(ctx, r, c.scope(r), form, asked)
}

func (c *client) scope(r resource) history.Scope {
	switch c.random.IntN(6) {
	case 0:
		return history.Scope{Resource: r.name, Name: pick(c.random, names)}
	case 1, 2:
		return history.Scope{Resource: r.name, Side: pick(c.random, sides)}
	default:
		return history.Scope{Resource: r.name}
	}
}

// change deletes an object, or patches it, or creates it if it is absent.
func (c *client) change(ctx context.Context, r resource) *history.Operation {
	name := pick(c.random, names)
	if c.random.IntN(12) == 0 {
		return c.delete(ctx, r, name)
	}
	if op := c.write(ctx, r, history.Patch, name); op.Code != http.StatusNotFound {
		return op
	}
	return c.write(ctx, r, history.Create, name)
}

// fork returns a source for another goroutine.
func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
