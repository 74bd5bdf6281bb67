package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	warmUp = 15 * time.Second
	// idleTime outlasts the 5 minutes for which pawl keeps an unread collection, and then the 90 s of an unused connection.
	idleTime = 7 * time.Minute
)

var errLeak = errors.New("pawl did not return to its baseline")

// A footprint is what an idle pawl holds.
type footprint struct {
	goroutines, descriptors, heap float64
	heapProfile, stacks           string
}

func (f footprint) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, %.1f MiB of heap", f.goroutines, f.descriptors, f.heap/(1<<20))
}

// within allows for checks that are under way, and for a few more or fewer connections behind the balancer.
func (f footprint) within(baseline footprint) bool {
	return f.goroutines <= baseline.goroutines+10 && f.descriptors <= baseline.descriptors+4 && f.heap <= 1.25*baseline.heap+1<<20
}

// soak is the scenario that looks for leaks. Its run must not kill pawl. Incidents are kept on purpose, with their old
// processes, so the baseline is what the same replica holds once it has been restarted on its state directory and used.
func (r *run) soak(ctx context.Context) error {
	if err := r.play(ctx); err != nil {
		return err
	}
	after, err := r.rest(ctx)
	if err != nil {
		return err
	}
	for replica := range r.pawls {
		if err := r.killPawl(ctx, step{target: replica}); err != nil {
			return err
		}
	}
	stop := r.startWorkload(ctx)
	sleep(ctx, warmUp)
	stop()
	if err := r.listIncidents(ctx); err != nil {
		return err
	}
	baseline, err := r.rest(ctx)
	for replica := range baseline {
		r.options.log("replica %d: %s after the soak, %s after a restart", replica, after[replica], baseline[replica])
		r.files[fmt.Sprintf("heap-%d-baseline.pprof", replica)] = baseline[replica].heapProfile
		r.files[fmt.Sprintf("heap-%d-after.pprof", replica)] = after[replica].heapProfile
		r.files[fmt.Sprintf("goroutines-%d.txt", replica)] = after[replica].stacks
		if !after[replica].within(baseline[replica]) {
			err = errors.Join(err, fmt.Errorf("%w: replica %d held %s, against %s", errLeak, replica, after[replica], baseline[replica]))
		}
	}
	return err
}

// rest leaves the replicas without clients, and then measures them.
func (r *run) rest(ctx context.Context) (footprints []footprint, err error) {
	// No read is made meanwhile, so none can be answered.
	err = r.outage(history.Outage{Replicas: everyReplica}, func() error {
		sleep(ctx, idleTime)
		for _, pawl := range r.pawls {
			f, err := measure(ctx, pawl)
			if err != nil {
				return err
			}
			footprints = append(footprints, f)
		}
		return nil
	})
	return footprints, err
}

func measure(ctx context.Context, pawl *pawltest.Pawl) (f footprint, err error) {
	if f.heapProfile, err = pawl.Scrape(ctx, "/debug/pprof/heap?gc=1"); err != nil {
		return f, err
	}
	// It takes a second collection to empty a sync.Pool. This page gives the heap as that leaves it, whereas the one in
	// /metrics includes the garbage of these profiles, which grow with all that the process has ever allocated.
	collected, err := pawl.Scrape(ctx, "/debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		return f, err
	}
	if f.stacks, err = pawl.Scrape(ctx, "/debug/pprof/goroutine?debug=1"); err != nil {
		return f, err
	}
	metrics, err := pawl.Scrape(ctx, "/metrics")
	if err != nil {
		return f, err
	}
	for name, value := range map[string]*float64{
		"go_goroutines": &f.goroutines, "process_open_fds": &f.descriptors, "# HeapAlloc =": &f.heap,
	} {
		found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics + collected)
		if found == nil {
			return f, fmt.Errorf("pawl does not report %q", name)
		}
		if *value, err = strconv.ParseFloat(found[1], 64); err != nil {
			return f, err
		}
	}
	return f, nil
}
