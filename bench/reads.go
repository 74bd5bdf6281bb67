package main

import (
	"context"
	"errors"
	"math"
)

const writesPerSecond = 100

// quietReads measures every contender while no pod changes.
func (r *rig) quietReads(ctx context.Context) error {
	pawl, through, err := r.startPawl(ctx)
	if err != nil {
		return err
	}
	defer pawl.Close()
	contenders := []contender{through, r.apiserver}
	for _, start := range []func(context.Context) (contender, error){r.startBaseline, r.startReady, r.startKubectlProxy, r.startHAProxy} {
		switch c, err := start(ctx); {
		case errors.Is(err, errAbsent):
			progress("%v", err)
		case err != nil:
			return err
		default:
			contenders = append(contenders, c)
		}
	}
	for _, q := range r.sample.queries() {
		if err := r.race(ctx, "reads", q, contenders); err != nil {
			return err
		}
		r.report.atLeast(0.8, q.String()+": throughput against ready bytes", r.report.speedup("reads", q, "ready bytes"))
		r.report.atLeast(1, q.String()+": throughput against the baseline", r.report.speedup("reads", q, "baseline"))
	}
	return nil
}

// readsUnderWrites measures pawl and the apiserver while pods change.
func (r *rig) readsUnderWrites(ctx context.Context) (err error) {
	pawl, through, err := r.startPawl(ctx)
	if err != nil {
		return err
	}
	defer pawl.Close()
	stop := r.keepWriting(ctx, writesPerSecond, r.touchPod)
	defer func() {
		rate, writeErr := stop()
		r.report.measure("writes", "pod writes", "apiserver", perSecond, rate)
		err = errors.Join(err, writeErr)
	}()
	for _, q := range append(r.sample.queries(), gzippedList(encodings[0]), gzippedList(encodings[1])) {
		if err := r.race(ctx, "writes", q, []contender{through, r.apiserver}); err != nil {
			return err
		}
		speedup := r.report.speedup("writes", q, "apiserver")
		if quiet := r.report.speedup("reads", q, "apiserver"); !math.IsNaN(quiet) {
			r.report.atLeast(0.75, q.String()+": lead on the apiserver under writes, against quiet", speedup/quiet)
		} else if q.gzip {
			r.report.atLeast(15, q.String()+": throughput under writes against the apiserver", speedup)
		}
	}
	return nil
}
