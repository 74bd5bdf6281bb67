// Command drill restores etcd under real controllers that run through pawl, acknowledges the incident, and records what
// they then do to the restored objects. docs/testing.md gives the method.
package main

import (
	"cmp"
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

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/pawl-proxy/pawl/test/process"
)

func main() {
	var s settings
	drills := flag.Int("drills", 20, "how many drills; 20 cover both restores, both acknowledgements and every fault")
	controls := flag.Int("unprotected", 4, "how many more without pawl's protection, which must do damage")
	only := flag.String("only", "", "run only the drills whose name contains this `text`, such as \"ack, outage\"")
	parallel := flag.Int("parallel", 4, "how many run at once; each needs about 1 GB of memory")
	flag.DurationVar(&s.watch, "watch", 2*time.Minute, "how long to watch after the last relist")
	flag.StringVar(&s.python, "python", "python3", "an interpreter with the kubernetes package, or empty for no Python operator")
	flag.Parse()

	all := slices.DeleteFunc(plans(*controls, *drills), func(p plan) bool { return !strings.Contains(p.String(), *only) })
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case min(*drills, *controls) < 0 || *parallel < 1:
		err = errors.New("-drills and -unprotected must be 0 or more, and -parallel 1 or more")
	case len(all) == 0:
		err = fmt.Errorf("these flags leave no drill to run; a drill has a name like %q", plan{ack: ackPlain, fault: outage})
	case s.watch < shortestWatch:
		err = fmt.Errorf("-watch must be at least %s, or a drill ends before pawl lets writes through", shortestWatch)
	default:
		err = runAll(s, *parallel, all)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(1)
	}
}

// shortestWatch outlasts the 15 s for which pawl holds writes after a relist.
const shortestWatch = 20 * time.Second

func runAll(s settings, parallel int, all []plan) error {
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if s.python != "" {
		if _, err := process.Output(process.Command(ctx, s.python, "-c", "import kubernetes")); err != nil {
			return fmt.Errorf("%w\ntest/clients/install-tools.sh installs Python's client; -python= leaves its operator out", err)
		}
	}
	s.busy = make(chan struct{}, 2)
	outcomes := make([]outcome, len(all))
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, p := range all {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			outcomes[i] = run(ctx, p, s)
			fmt.Printf("%d of %d, %s\n", i+1, len(all), outcomes[i])
			return nil
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return err
	}
	fmt.Println()
	if err := printTable(os.Stdout, outcomes); err != nil {
		return err
	}
	if failed := slices.DeleteFunc(outcomes, func(o outcome) bool { return o.err == nil }); len(failed) > 0 {
		return fmt.Errorf("%d of %d failed", len(failed), len(all))
	}
	return nil
}
