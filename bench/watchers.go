package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	watcherCount       = 1000
	watcherConnections = 100
	watchedWrites      = 100
	watcherTurns       = 5
	// watchedPerSecond is a rate at which two cores can give every watcher every event.
	watchedPerSecond = 20
)

// watchers has many clients watch all pods while they are written.
func (r *rig) watchers(ctx context.Context) error {
	own, err := r.podWatches(ctx)
	if err != nil {
		return err
	}
	pawl, through, err := r.startPawl(ctx)
	if err != nil {
		return err
	}
	defer pawl.Close()
	conn, err := through.connect()
	if err == nil {
		_, err = conn.fetchHot(ctx, fullList(wire.Protobuf), true)
	}
	if err != nil {
		return err
	}
	const events = watcherCount * watchedWrites
	var pawlCosts, apiserverCosts []float64
	var upstreamWatches float64
	for range watcherTurns {
		ours, err := r.deliver(ctx, through)
		if err != nil {
			return err
		}
		theirs, err := r.deliver(ctx, r.apiserver)
		if err != nil {
			return err
		}
		// While pawl has the watchers, the control plane's CPU time is that of the writes alone.
		pawlCosts, apiserverCosts = append(pawlCosts, micros(ours.cpu)/events), append(apiserverCosts, micros(theirs.cpu-ours.controlPlaneCPU)/events)
		upstreamWatches = cmp.Or(upstreamWatches, ours.upstreamWatches-own) // Later, the apiserver's own turn may still be closing.
	}
	pawlCost, apiserverCost := median(pawlCosts), median(apiserverCosts)
	r.report.measure("watchers", "delivered event", "pawl", cpuMicros, pawlCost)
	r.report.measure("watchers", "delivered event", "apiserver", cpuMicros, apiserverCost)
	r.report.atMost(2, "1,000 watchers: upstream watches, with the twin", upstreamWatches)
	r.report.atMost(0.5, "1,000 watchers: CPU for each event against the apiserver", pawlCost/apiserverCost)
	return nil
}

type delivery struct {
	cpu, controlPlaneCPU time.Duration
	upstreamWatches      float64
}

// deliver opens the watches, makes the writes, and waits until every watcher has every event.
func (r *rig) deliver(ctx context.Context, c contender) (d delivery, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	conns, closeAll, err := c.connectMany(watcherConnections)
	if err != nil {
		return d, err
	}
	defer closeAll()
	from, err := r.touchPod(ctx, 0)
	if err != nil {
		return d, err
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range watcherCount {
		response, err := conns[i%len(conns)].open(ctx, query{uri: "/api/v1/pods?watch=1&resourceVersion=" + from, encoding: wire.Protobuf})
		if err != nil {
			return d, err
		}
		defer response.Body.Close()
		group.Go(func() error { return receive(wire.NewEventReader(response.Body, wire.Protobuf)) })
	}
	if d.upstreamWatches, err = r.podWatches(ctx); err != nil {
		return d, err
	}
	cpu, controlPlaneCPU, begun := c.cpu(), r.apiserver.cpu(), time.Now()
	for n := range watchedWrites {
		time.Sleep(time.Until(begun.Add(time.Duration(n) * time.Second / watchedPerSecond)))
		group.Go(func() error {
			_, err := r.touchPod(ctx, n)
			return err
		})
	}
	err = group.Wait()
	d.cpu, d.controlPlaneCPU = c.cpu()-cpu, r.apiserver.cpu()-controlPlaneCPU
	return d, err
}

// receive checks that all the events come, in order.
func receive(events *wire.EventReader) error {
	var last consistency.Revision
	for n := range watchedWrites {
		event, err := events.Next()
		revision, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
		if err != nil || revision <= last {
			return fmt.Errorf("event %d is %s at revision %d, after %d: %w", n, event.Type, revision, last, err)
		}
		last = revision
	}
	return nil
}

var podWatchesMetric = regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="pods".*verb="WATCH".*\} (\S+)$`)

// podWatches returns how many watches of pods the apiserver serves.
func (r *rig) podWatches(ctx context.Context) (total float64, err error) {
	metrics, err := r.admin.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	for _, match := range podWatchesMetric.FindAllSubmatch(metrics, -1) {
		n, _ := strconv.ParseFloat(string(match[1]), 64)
		total += n
	}
	return total, err
}
