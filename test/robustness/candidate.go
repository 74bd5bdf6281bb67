package main

import (
	"context"
	"math/rand/v2"
	"time"

	"k8s.io/client-go/tools/leaderelection"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// leaseDuration is the shortest that pawl protects, so that a freeze takes little time.
	leaseDuration, renewDeadline, retryPeriod = 3 * time.Second, 2 * time.Second, 300 * time.Millisecond
	// A leader resigns within maxTenure, so that hand-overs meet every fault. Its work takes up to maxLinger to stop.
	maxTenure, maxLinger = 3 * time.Second, 500 * time.Millisecond
	// leaderPause is what a leader waits between writes.
	leaderPause = 50 * time.Millisecond
)

// A candidate is a pod that watches, stands for election, and writes while it believes that it leads.
type candidate struct {
	run    *run
	writer *client
	lock   *lock
}

// stand is the life of one of the current deployment's pods.
func (r *run) stand(ctx context.Context, random *rand.Rand, n int) {
	d, replica, from := r.deployment.Load(), n%replicas, newAddress()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.replaced, cancel)()

	c := &candidate{run: r, writer: r.connect(fork(random), from, replica, d.pods[n])}
	defer c.writer.close()
	// pawl takes a process that has closed all its connections for one that has restarted. So the elector's is never cut.
	uncut := newFront(r.fronts[replica].Endpoint)
	uncut.twins = r.fronts[replica].twins
	c.lock = &lock{client: openClient(r.recorder, fork(random), from, uncut, c.writer.Client, d.pods[n], nil)}
	defer c.lock.close()

	defer c.writer.startWatches(ctx, markedOpening, resources...)()
	// A process that has never led may write.
	c.writer.change(ctx, pick(random, resources))
	for ctx.Err() == nil {
		c.campaign(ctx, random)
		sleep(ctx, retryPeriod)
	}
}

// campaign waits to be elected, and leads until it resigns or learns that it has lost the Lease.
func (c *candidate) campaign(ctx context.Context, random *rand.Rand) {
	standing, resign := context.WithCancel(ctx)
	defer resign()
	elected, stopped := make(chan struct{}), make(chan struct{})
	go leaderelection.RunOrDie(standing, leaderelection.LeaderElectionConfig{
		Lock: c.lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(elected) },
			OnStoppedLeading: func() { close(stopped) },
		},
	})
	select {
	case <-stopped:
		return
	case <-elected:
	}
	defer c.startWriting(ctx)()
	c.run.leader.Store(c)
	select {
	case <-stopped:
	case <-time.After(between(random, retryPeriod, maxTenure)):
	}
	c.run.leader.CompareAndSwap(c, nil)
	resign()
	<-stopped
	c.lock.release(ctx)
	sleep(ctx, between(random, 0, maxLinger))
}

func (c *candidate) startWriting(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ; ctx.Err() == nil; sleep(ctx, leaderPause) {
			c.writer.change(ctx, pick(c.writer.random, resources))
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// freezeLeader stops the leader's elector, and not its writes, until a successor has led for a while.
func (r *run) freezeLeader(ctx context.Context, s step) error {
	frozen := r.awaitLeader(ctx, nil)
	if frozen == nil {
		return ctx.Err() // The figures show how many were frozen.
	}
	frozen.lock.frozen.Lock()
	defer frozen.lock.frozen.Unlock()
	freeze := history.Freeze{Process: frozen.lock.Process, Began: r.recorder.now()}
	r.awaitLeader(ctx, frozen)
	sleep(ctx, s.hold)
	freeze.Ended = r.recorder.now()
	r.recorder.record(func(h *history.History) { h.Freezes = append(h.Freezes, freeze) })
	return ctx.Err()
}

// awaitLeader returns the leader once that is not the given candidate, or nil if the other faults let nobody lead.
func (r *run) awaitLeader(ctx context.Context, other *candidate) *candidate {
	ctx, cancel := context.WithTimeout(ctx, 3*leaseDuration)
	defer cancel()
	for ; ctx.Err() == nil; sleep(ctx, leaderPause) {
		if leader := r.leader.Load(); leader != nil && leader != other {
			return leader
		}
	}
	return nil
}
