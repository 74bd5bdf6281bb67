package main

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"time"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const (
	scaleFactor = 10
	// historyWrites is enough to fill a collection's history.
	historyWrites = 600
)

// memory compares pawl's live heap with the size of the list, with history and gzip pieces in use.
func (r *rig) memory(ctx context.Context) error {
	for _, e := range encodings {
		f, err := r.footprint(ctx, "memory", e, historyWrites)
		if err != nil {
			return err
		}
		r.report.atMost(1.5, "live heap against the full list, "+e.String(), f.heap/f.listSize)
	}
	return nil
}

// scale compares one collection with one ten times as large.
func (r *rig) scale(ctx context.Context) error {
	before, err := r.footprint(ctx, "scale, before", wire.Protobuf, 0)
	if err != nil {
		return err
	}
	if err := r.addPods(ctx, r.pods, scaleFactor*r.pods); err != nil {
		return err
	}
	after, err := r.footprint(ctx, "scale, after", wire.Protobuf, 0)
	if err != nil {
		return err
	}
	r.report.atMost(12, "ten times the pods: time of the full list", after.fullList/before.fullList)
	r.report.atMost(12, "ten times the pods: live heap", after.heap/before.heap)
	r.report.atMost(1, "ten times the pods: time of a list by node", after.nodeList/before.nodeList)
	return nil
}

// A footprint is what one cached collection costs, in bytes and in median milliseconds.
type footprint struct {
	heap, listSize     float64
	fullList, nodeList float64
}

// footprint fills the cache of a new pawl. Its heap is the growth from before that.
func (r *rig) footprint(ctx context.Context, scenario string, e wire.Encoding, writes int) (f footprint, err error) {
	pawl, through, err := r.startPawl(ctx)
	if err != nil {
		return f, err
	}
	defer pawl.Close()
	conn, err := through.connect()
	if err != nil {
		return f, err
	}
	empty, err := liveHeap(ctx, pawl)
	if err != nil {
		return f, err
	}
	list, err := conn.fetchHot(ctx, fullList(e), true)
	for n := 0; n < writes && err == nil; n++ {
		_, err = r.touchPod(ctx, n)
	}
	if err == nil {
		_, err = conn.fetchHot(ctx, gzippedList(e), true)
	}
	if err != nil {
		return f, err
	}
	full, err := liveHeap(ctx, pawl)
	f.heap, f.listSize = full-empty, float64(len(list.body))
	r.report.measure(scenario, fullList(e).String(), "pawl", "MB of answer", f.listSize/1e6)
	r.report.measure(scenario, fullList(e).String(), "pawl", "MB of live heap", f.heap/1e6)

	var fullErr, nodeErr error
	f.fullList, fullErr = r.timeHot(ctx, scenario, conn, fullList(e), 15)
	f.nodeList, nodeErr = r.timeHot(ctx, scenario, conn, nodeList(e, r.sample.node, "0"), 1000)
	return f, errors.Join(err, fullErr, nodeErr)
}

// timeHot returns the median milliseconds of a query that is read again and again.
func (r *rig) timeHot(ctx context.Context, scenario string, conn connection, q query, count int) (float64, error) {
	first, err := conn.fetchHot(ctx, q, true)
	run := &runner{query: q, size: len(first.body)}
	times, buffer := make([]float64, count), make([]byte, readSize)
	for i := 0; i < count && err == nil; i++ {
		begun := time.Now()
		err = run.once(ctx, conn, buffer)
		times[i] = micros(time.Since(begun)) / 1000
	}
	r.report.measure(scenario, q.String(), "pawl", "median ms", median(times))
	return median(times), err
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// liveHeap collects garbage twice, because pooled buffers survive once.
func liveHeap(ctx context.Context, pawl *pawltest.Pawl) (float64, error) {
	_, _ = pawl.Scrape(ctx, "/debug/pprof/heap?gc=1") // the second reports any error
	profile, err := pawl.Scrape(ctx, "/debug/pprof/heap?gc=1&debug=1")
	match := heapAlloc.FindStringSubmatch(profile)
	if match == nil {
		return 0, errors.Join(errors.New("pawl's heap profile has no HeapAlloc"), err)
	}
	return strconv.ParseFloat(match[1], 64)
}
