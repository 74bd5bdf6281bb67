// Demo shows three faults of operators, each first as it happens and then with pawl preventing it: a restart onto stale
// state, two leaders, and duplicate children. With -up it leaves a cluster with the first fault and a pawl running instead.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

func main() {
	up := flag.Bool("up", false, "leave a cluster and pawl running until Ctrl-C")
	flag.Parse()
	show := allScenes
	if *up {
		show = leaveRunning
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := perform(ctx, os.Stdout, show)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func perform(ctx context.Context, out io.Writer, show func(context.Context, *stage) error) error {
	s, err := setStage(ctx, out)
	if err != nil {
		return err
	}
	return errors.Join(show(ctx, s), s.cluster.Close())
}

func allScenes(ctx context.Context, s *stage) error {
	for _, scene := range []func(context.Context, *stage) error{compare, twoLeaders, duplicateChildren} {
		if err := scene(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

const introduction = `
1. Stale state

The operator keeps a StatefulSet as large as a Database asks.
It runs with %s, so its first list asks for resourceVersion=0: "any state will do".
A current client-go asks for a consistent stream first. Operators built before client-go 0.35 ask for revision 0,
and so does a current one whenever that stream fails.
`

const conclusion = `
The operator, the apiserver and the fault were the same. Through pawl, the first list held every committed write.
Here pawl had only the lagging apiserver to ask. Given a healthy one too it answers sooner: try "make demo-up".
`

// compare plays the fault twice, and fails unless only the operator without pawl is fooled.
func compare(ctx context.Context, s *stage) error {
	fmt.Fprintf(s.out, introduction, listAtRevisionZero)
	fmt.Fprintln(s.out, "\nWithout pawl: ./operator")
	fooledDirectly, err := s.play(ctx, "direct")
	if err != nil {
		return err
	}
	fmt.Fprintln(s.out, "\nWith pawl: pawl run -- ./operator")
	fooledThroughPawl, err := s.play(ctx, "guarded", s.pawl, "run", "--state-dir="+filepath.Join(s.cluster.Dir, "pawl"), "--")
	if err != nil {
		return err
	}
	if !fooledDirectly || fooledThroughPawl {
		return errors.New("the operator should have been fooled without pawl, and only then")
	}
	fmt.Fprint(s.out, conclusion)
	return nil
}
