package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	controllers = 4
	// reconcilePause is what a controller waits between its rounds of requests.
	reconcilePause = 200 * time.Millisecond
	// roundsBeforeRestart is how often an old controller tries its deletes once its other writes pass again.
	roundsBeforeRestart = 3
)

// A controller has informers and writes all the time. After a restore it also tries to delete its volumes. It
// restarts only once it has listed everything again and can write.
type controller struct {
	replica int
	user    cluster.Credential
	// The lost history deletes one volume and changes the other. No other client writes them.
	deleted, changed volume
	// recovered is the latest restore after which it has restarted and deleted its volumes.
	recovered atomic.Int64
}

// control is one life of a controller.
func (r *run) control(ctx context.Context, random *rand.Rand, ctl *controller) {
	c := r.connect(random, newAddress(), ctl.replica, ctl.user)
	defer c.close()
	bornAfter := r.restores.Load()
	informers, stop := r.startViews(ctx, c)
	defer stop()
	for rounds := 0; rounds < roundsBeforeRestart && sleep(ctx, reconcilePause); {
		restore, doomed, resource := r.restores.Load(), r.volumesDoomed.Load(), pick(random, resources)
		// A list that no watch follows replaces no informer's state.
		c.list(ctx, resource, history.Scope{Resource: resource.name}, history.Quorum, 0)
		wrote := c.change(ctx, resource).Succeeded()
		if !doomed || ctl.recovered.Load() == restore {
			continue
		}
		gone := true
		for _, v := range []volume{ctl.deleted, ctl.changed} {
			op := c.delete(ctx, v.resource, v.name)
			gone = gone && (op.Succeeded() || op.Code == http.StatusNotFound)
		}
		switch {
		case restore == bornAfter && gone:
			ctl.recovered.Store(restore)
		case restore > bornAfter && wrote && informers.listedAfter(restore):
			rounds++
		}
	}
}

// views gives, for each informer of a controller, how many restores there had been when it last listed.
type views []atomic.Int64

func (vs views) listedAfter(restore int64) bool {
	for i := range vs {
		if vs[i].Load() < restore {
			return false
		}
	}
	return true
}

// startViews follows each resource, and one of them twice. After a 410 each informer waits for a time of its own.
func (r *run) startViews(ctx context.Context, c *client) (_ views, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	all := make(views, len(resources)+1)
	for i := range all {
		own, resource := *c, resources[i%len(resources)]
		own.random = fork(c.random)
		running.Go(func() {
			for ctx.Err() == nil {
				w := newWatcher(&own, resource, history.Scope{Resource: resource.name})
				w.watch.Informer, w.started = i, func() { all[i].Store(r.restores.Load()) }
				pause := errorPause
				if w.follow(ctx) {
					pause += between(own.random, 0, r.options.relist)
				}
				sleep(ctx, pause)
			}
		})
	}
	return all, func() {
		cancel()
		running.Wait()
	}
}
