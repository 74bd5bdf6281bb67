// Command bench measures pawl's cache beside the apiserver's own, kubectl proxy, HAProxy where it is
// installed, and a Go server that only writes ready bytes. docs/performance.md explains the figures.
//
//	go run ./bench                          on a cluster of its own
//	go run ./bench -only=reads,memory       some scenarios
//	go run ./bench -kubeconfig=FILE         on the pods of your cluster, read-only
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	kubeconfig, out, only, match string
	profile                      bool
	pods, rounds                 int
	window                       time.Duration
}

// A scenario adds its measurements to the rig's report.
type scenario struct {
	name string
	run  func(*rig, context.Context) error
}

// Scale comes last because it adds pods.
var scenarios = []scenario{
	{"reads", (*rig).quietReads},
	{"writes", (*rig).readsUnderWrites},
	{"crowd", (*rig).crowd},
	{"witness", (*rig).witness},
	{"watchers", (*rig).watchers},
	{"memory", (*rig).memory},
	{"scale", (*rig).scale},
}

func main() {
	var o options
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "measure reads of this cluster's pods, and write nothing to it")
	flag.StringVar(&o.out, "out", "bin/bench", "directory for results.json and reads.svg")
	flag.StringVar(&o.only, "only", "", "scenarios to run, of "+strings.Join(scenarioNames(), ","))
	flag.StringVar(&o.match, "match", "", `of reads and writes, run only the cases that contain this, such as "get"`)
	flag.IntVar(&o.pods, "pods", 5000, "pods in the cluster")
	flag.IntVar(&o.rounds, "rounds", 15, "turns that each contender takes; the median counts")
	flag.DurationVar(&o.window, "window", 200*time.Millisecond, "length of one turn")
	flag.BoolVar(&o.profile, "profile", false, "also write a CPU profile of pawl for each case of reads and writes")
	ready := flag.String("serve-ready", "", "internal: be the ready-bytes server of this directory")
	flag.Parse()

	var err error
	if *ready != "" {
		err = serveReady(*ready)
	} else {
		err = run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func scenarioNames() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// chosen returns the names of the scenarios to run.
func (o options) chosen() ([]string, error) {
	names := strings.Split(o.only, ",")
	switch {
	case o.pods < 2*podsPerLabel || o.rounds < 1 || o.window <= 0:
		return nil, fmt.Errorf("give at least %d pods, one round and a window above zero", 2*podsPerLabel)
	case o.kubeconfig != "" && o.only != "" && o.only != "reads":
		return nil, errors.New("with -kubeconfig only the reads scenario runs, because the others write")
	case o.kubeconfig != "":
		return []string{"reads"}, nil
	case o.only == "":
		return scenarioNames(), nil
	}
	for _, name := range names {
		if !slices.Contains(scenarioNames(), name) {
			return nil, fmt.Errorf("there is no scenario %q; choose from %s", name, strings.Join(scenarioNames(), ","))
		}
	}
	return names, nil
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	chosen, err := o.chosen()
	if err != nil {
		return err
	}
	r := &rig{options: o}
	defer r.close()
	if err := r.start(ctx); err != nil {
		return err
	}
	for _, s := range scenarios {
		if err == nil && slices.Contains(chosen, s.name) {
			progress("scenario %s", s.name)
			if err = s.run(r, ctx); err != nil {
				err = fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	// What was measured before a failure is still worth having.
	return errors.Join(err, r.report.publish(o.out))
}

var started = time.Now()

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%4.0fs  %s\n", time.Since(started).Seconds(), fmt.Sprintf(format, args...))
}
