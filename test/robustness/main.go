// Command robustness runs many clients through two pawls while it breaks the control plane, records what they saw, and
// checks that record against the guarantees. docs/testing.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/pawl-proxy/pawl/test/robustness/validate"
)

var errViolations = errors.New("the history breaks a guarantee")

func main() {
	o := options{log: func(format string, args ...any) { fmt.Printf(format+"\n", args...) }}
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults, the requests and pawl's flags")
	flag.DurationVar(&o.duration, "duration", 45*time.Second, "how long to inject faults; a run always goes on to its first restore")
	flag.DurationVar(&o.pause, "pause", 5*time.Millisecond, "what each worker waits between requests")
	flag.DurationVar(&o.relist, "relist", 25*time.Second, "the longest that a controller's informer waits after a 410")
	flag.BoolVar(&o.direct, "direct", false, "leave pawl out, to see the violations that it prevents")
	flag.Func("skip", "comma-separated `kinds` of faults to leave out", func(list string) error {
		for kind := range strings.SplitSeq(list, ",") {
			if _, ok := findFault(kind); !ok {
				return fmt.Errorf("no fault is called %q; docs/testing.md lists them", kind)
			}
			o.skip = append(o.skip, kind)
		}
		return nil
	})
	c := campaign{scenario: (*run).play}
	flag.IntVar(&c.seeds, "seeds", 1, "how many seeds to run, from -seed on, one after another on one cluster")
	flag.BoolVar(&c.keep, "keep", false, "save the history even if the run passes")
	soak := flag.Bool("soak", false, "never kill pawl, and check that its goroutines, descriptors and heap return to their baseline")
	check := flag.String("check", "", "check the history saved in this `directory` again, and run nothing")
	flag.Parse()
	if *soak {
		c.scenario, o.skip = (*run).soak, append(o.skip, killPawl)
	}

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case *soak && o.direct:
		err = errors.New("-soak measures pawl, which -direct leaves out")
	case o.relist <= 0 || o.relist > time.Minute:
		err = errors.New("-relist must be above 0 and at most 1m, which client-go's pauses never exceed")
	case c.seeds < 1:
		err = errors.New("-seeds must be at least 1")
	case *check != "":
		err = checkSaved(*check)
	default:
		err = c.run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "robustness:", err)
		os.Exit(1)
	}
}

// A campaign is one scenario on consecutive seeds.
type campaign struct {
	scenario func(*run, context.Context) error
	seeds    int
	keep     bool
}

func (c campaign) run(o options) (err error) {
	klog.SetLogger(logr.Discard()) // Informers log each fault that they meet.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	servers, err := startPlane(ctx)
	if err != nil {
		return err
	}
	var total figures
	// A violation leaves the cluster fit for the next seed, and any other error may not.
	for ; total.seeds < c.seeds && err == nil; o.seed++ {
		var out outcome
		if out, err = record(ctx, servers, o, c.scenario); out.history != nil {
			out.violations = validate.Check(out.history)
			total.add(out)
			fmt.Println(out)
		}
		if err != nil || len(out.violations) > 0 || c.keep {
			dir, saveErr := out.save("", o.seed)
			o.log("saved in %s; check it again with: go run ./test/robustness -check %[1]s\n", dir)
			err = errors.Join(err, saveErr)
		}
	}
	if c.seeds > 1 {
		fmt.Printf("%-16s %d\n%s", "seeds", total.seeds, total)
	}
	if len(total.violations) > 0 {
		err = errors.Join(err, errViolations)
	}
	return errors.Join(err, servers.Close())
}

func checkSaved(dir string) error {
	out, err := recheck(dir)
	if err != nil {
		return err
	}
	if fmt.Print(out); len(out.violations) > 0 {
		return errViolations
	}
	return nil
}
