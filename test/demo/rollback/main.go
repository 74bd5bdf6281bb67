// Rollback takes one operator through the same restore of etcd on two clusters. Without pawl it deletes the volumes that
// the restore brought back. With pawl it does not, and pawl gives back what the restore lost.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	_, _, err := rehearse(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

const introduction = `
An operator keeps a volume for each replica of a Database. Someone scales one down by mistake, and etcd is restored.
The operator's informers then list again in any order. Both times, the demo lets the one for volumes go first.
`

// rehearse tells the story twice, and fails unless the operator destroys volumes only without pawl.
func rehearse(ctx context.Context, out io.Writer) (without, with result, err error) {
	fmt.Fprintln(out, "Starting two clusters on 127.0.0.1, and pawl in front of one...")
	direct, guarded := &stage{out: out}, &stage{out: out}
	defer func() { err = errors.Join(err, direct.close(), guarded.close()) }()
	if err := setStages(ctx, direct, guarded); err != nil {
		return without, with, err
	}
	fmt.Fprint(out, introduction)

	fmt.Fprintln(out, "\nWithout pawl")
	if without, err = direct.play(ctx, direct.meetRestoredVolumes); err != nil {
		return without, with, err
	}
	fmt.Fprintln(out, "\nWith pawl")
	with, err = guarded.play(ctx, guarded.meetTheFence, guarded.readAccount, guarded.putBack, guarded.acknowledge,
		guarded.meetRestoredVolumes, guarded.carryOn)
	if err != nil {
		return without, with, err
	}
	fmt.Fprintf(out, "\nWithout pawl: %s\nWith pawl:    %s\n", without, with)
	if len(without.Destroyed) == 0 || len(with.Destroyed) > 0 || len(with.Missing) > 0 {
		err = errors.New("the operator should have destroyed volumes only without pawl, and pawl given back what was lost")
	}
	return without, with, err
}
