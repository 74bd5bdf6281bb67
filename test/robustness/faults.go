package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	cacheLag = 1500 * time.Millisecond
	// slowPause is added to each chunk on a slow connection.
	slowPause = 20 * time.Millisecond
	// reconnectTime is how long clients may take to notice that their connection has gone.
	reconnectTime = 100 * time.Millisecond
)

// A faultKind injects a fault, and returns once it has healed.
type faultKind struct {
	name   string
	inject func(*run, context.Context, step) error
}

const killPawl = "kill-pawl"

var (
	controlFaults = []faultKind{
		{"lag", onAPIServer(func(s *cluster.APIServer) { s.Relay.Delay(cacheLag) })},
		{"stall", onAPIServer(func(s *cluster.APIServer) { s.Relay.Hold() })},
		{"partition", onAPIServer(func(s *cluster.APIServer) { s.Relay.Partition() })},
		{"freeze", onAPIServer(func(s *cluster.APIServer) { s.Freeze() })},
		{"kill-apiserver", func(r *run, ctx context.Context, s step) error { return r.cluster.APIServers[s.target].Restart(ctx) }},
		{"move-leader", func(r *run, ctx context.Context, _ step) error { return process.Poll(ctx, r.cluster.Etcd.MoveLeader) }},
		{"compact", func(r *run, ctx context.Context, _ step) error { return r.chronicle.compact(ctx) }},
	}
	edgeFaults = []faultKind{
		{killPawl, (*run).killPawl},
		{"cut-clients", (*run).cutClients},
		{"slow-clients", func(r *run, ctx context.Context, s step) error { return slow(ctx, r.fronts[s.target], s.hold) }},
		{"cut-upstreams", func(r *run, ctx context.Context, s step) error {
			sleep(ctx, s.hold)
			r.back.Cut()
			return nil
		}},
		{"slow-upstreams", func(r *run, ctx context.Context, s step) error { return slow(ctx, r.back, s.hold) }},
	}
	faultKinds = slices.Concat(controlFaults, edgeFaults, restores)
)

func findFault(name string) (faultKind, bool) {
	i := slices.IndexFunc(faultKinds, func(kind faultKind) bool { return kind.name == name })
	return faultKinds[max(i, 0)], i >= 0
}

func (r *run) playRound(ctx context.Context, lanes round) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, lane := range lanes {
		group.Go(func() error {
			for _, s := range lane {
				if err := r.inject(ctx, s); err != nil {
					return fmt.Errorf("injecting %s: %w", s.kind, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (r *run) inject(ctx context.Context, s step) error {
	kind, _ := findFault(s.kind)
	fault := history.Fault{Kind: s.kind, Target: s.target, Began: r.recorder.now()}
	err := kind.inject(r, ctx, s)
	fault.Ended = r.recorder.now()
	r.recorder.record(func(h *history.History) { h.Faults = append(h.Faults, fault) })
	r.options.log("%7.1fs to %5.1fs  %s %d", fault.Began.Seconds(), fault.Ended.Seconds(), s.kind, s.target)
	return err
}

// outage runs the part of a fault during which some replicas' clients can expect no answer.
func (r *run) outage(outage history.Outage, during func() error) error {
	outage.Began = r.recorder.now()
	err := during()
	outage.Ended = r.recorder.now() + reconnectTime
	r.recorder.record(func(h *history.History) { h.Outages = append(h.Outages, outage) })
	return err
}

func onAPIServer(impair func(*cluster.APIServer)) func(*run, context.Context, step) error {
	return func(r *run, ctx context.Context, s step) error {
		server := r.cluster.APIServers[s.target]
		impair(server)
		sleep(ctx, s.hold)
		server.Thaw()
		return r.cluster.Heal(ctx)
	}
}

func (r *run) killPawl(ctx context.Context, s step) error {
	if sleep(ctx, s.hold); r.options.direct {
		return nil
	}
	return r.outage(history.Outage{Replicas: []int{s.target}, Restart: true}, func() error { return r.pawls[s.target].Restart(ctx) })
}

func (r *run) cutClients(ctx context.Context, s step) error {
	sleep(ctx, s.hold)
	return r.outage(history.Outage{Replicas: []int{s.target}}, func() error {
		r.fronts[s.target].Cut()
		return nil
	})
}

func slow(ctx context.Context, network interface{ Slow(time.Duration) }, hold time.Duration) error {
	network.Slow(slowPause)
	defer network.Slow(0)
	sleep(ctx, hold)
	return ctx.Err()
}
