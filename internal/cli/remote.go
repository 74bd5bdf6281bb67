package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// remoteFlags choose the running pawls that a command asks.
type remoteFlags struct {
	state   stateFlags
	pods    podFlags
	server  string
	token   string
	caFile  string
	timeout time.Duration
}

func (f *remoteFlags) addFlags(cmd *cobra.Command) {
	f.state.addFlags(cmd)
	f.pods.addFlags(cmd)
	cmd.Flags().StringVar(&f.server, "server", "", "gRPC `address` of the pawl, as HOST:PORT (default: every pawl in the state directory)")
	cmd.Flags().StringVar(&f.token, "token", "", "bearer `token` (default: the state directory's owner token; with --server, -n or -l the kubeconfig's)")
	addCAFlag(cmd, &f.caFile)
	addDuration(cmd, &f.timeout, "request-timeout", 30*time.Second, "how long to wait for pawl's answer")
}

// target is one pawl. One that has stopped has no conn.
type target struct {
	pawlv1.StatusServiceClient
	name string
	conn *grpc.ClientConn
}

// targets are all the pawls that a command asks: replicas, sidecars, or the "pawl run"s that share a state directory.
type targets []target

// connect finds at least one pawl.
func (f *remoteFlags) connect(ctx context.Context) (targets, error) {
	switch inPods := f.pods != (podFlags{}); {
	case inPods && f.server+f.state.stateDir != "":
		return nil, usageErrorf("-n and -l choose pods, and --server and --state-dir other pawls; give only one kind, also in PAWL_ variables")
	case inPods:
		return f.connectToPods(ctx)
	case f.server != "":
		return f.connectToServer(ctx)
	}
	state, err := f.state.locate()
	if err != nil {
		return nil, err
	}
	if len(state.running) == 0 {
		return nil, state.notRunning()
	}
	return f.connectToLocal(state)
}

func (ts targets) close() {
	for _, t := range ts {
		if t.conn != nil {
			_ = t.conn.Close()
		}
	}
}

// answer is what one pawl said.
type answer[T any] struct {
	from  string
	value T
	// among is the number of pawls that were asked.
	among int
}

// ask calls all pawls at once. One that fails does not keep the others from answering, so both results can be set.
func ask[T any](ctx context.Context, ts targets, call func(context.Context, target) (T, error)) ([]answer[T], error) {
	answers := make([]answer[T], len(ts))
	errs := make([]error, len(ts))
	var wg sync.WaitGroup
	for i, t := range ts {
		wg.Go(func() {
			if value, err := call(ctx, t); err != nil {
				errs[i] = t.explain(err)
			} else {
				answers[i] = answer[T]{from: t.name, value: value, among: len(ts)}
			}
		})
	}
	wg.Wait()
	return slices.DeleteFunc(answers, func(a answer[T]) bool { return a.from == "" }), errors.Join(errs...)
}

// askOnce is ask for a command that needs nothing more from the pawls.
func askOnce[T any](ctx context.Context, f *remoteFlags, call func(context.Context, target) (T, error)) ([]answer[T], error) {
	ts, err := f.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer ts.close()
	return ask(ctx, ts, call)
}

// explain turns a gRPC status into a sentence.
func (t target) explain(err error) error {
	s, ok := status.FromError(err)
	switch {
	case !ok:
		return err
	case s.Code() == codes.DeadlineExceeded:
		return fmt.Errorf("the pawl at %s did not answer in time; look at its log, or raise --request-timeout", t.name)
	case s.Code() == codes.Unimplemented:
		return fmt.Errorf("%s does not know this call; check that it is the --grpc-listen address of a pawl as new as this one", t.name)
	case s.Code() == codes.Unavailable && t.conn.GetState() == connectivity.TransientFailure:
		return fmt.Errorf("cannot reach a pawl at %s (%s); check that it runs and that this is its --grpc-listen address", t.name, s.Message())
	}
	return fmt.Errorf("%s: %s (%s)", t.name, s.Message(), s.Code())
}
