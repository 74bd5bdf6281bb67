package main

import (
	"context"
	"errors"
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
	// cutTime is how long pawl may take, since it learns that through the balancer.
	cutTime = 500 * time.Millisecond
)

// An injector injects a fault, and returns once it has healed.
type injector = func(*run, context.Context, step) error

type faultKind struct {
	name   string
	inject injector
}

var everyReplica, behindBalancer = []int{0, 1}, []int{1}

const killPawl = "kill-pawl"

var (
	controlFaults = []faultKind{
		{"lag", onAPIServer(func(s *cluster.APIServer) { s.Relay.Delay(cacheLag) })},
		{"stall", onAPIServer(func(s *cluster.APIServer) { s.Relay.Hold() })},
		{"partition", cutting(onAPIServer(func(s *cluster.APIServer) { s.Relay.Partition() }))},
		{"freeze", cutting(onAPIServer(func(s *cluster.APIServer) { s.Freeze() }))},
		{"kill-apiserver", cutting(func(r *run, ctx context.Context, s step) error { return r.cluster.APIServers[s.target].Restart(ctx) })},
		{"move-leader", cutting(func(r *run, ctx context.Context, _ step) error { return process.Poll(ctx, r.cluster.Etcd.MoveLeader) })},
		{"compact", func(r *run, ctx context.Context, _ step) error { return r.chronicle.compact(ctx) }},
		{"late-lists", (*run).lateLists},
		{"stop-kms", (*run).stopKMS},
		{"freeze-events", (*run).freezeEvents},
		{"gateway", (*run).gateway},
		{"delete-many", (*run).deleteMany},
		{history.ThrottlePawl, ofPawl(starvePawl(cluster.Reject))},
		{history.QueuePawl, ofPawl(starvePawl(cluster.Queue))},
		{"revoke-pawl", ofPawl((*run).revokePawl)},
		{"expire-pawl", ofPawl((*run).expirePawl)},
	}
	edgeFaults = []faultKind{
		{killPawl, (*run).killPawl},
		{"freeze-leader", (*run).freezeLeader},
		{"cut-clients", (*run).cutClients},
		{"slow-clients", func(r *run, ctx context.Context, s step) error { return slow(ctx, r.fronts[s.target], s.hold) }},
		{"cut-upstreams", func(r *run, ctx context.Context, s step) error {
			sleep(ctx, s.hold)
			r.cutUpstreams()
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

// recordCut notes that, since some time, the writes which some replicas sent on may have got no answer.
func (r *run) recordCut(replicas []int, began history.Time) {
	cut := history.Cut{Replicas: replicas, Began: began, Ended: r.recorder.now() + cutTime}
	r.recorder.record(func(h *history.History) { h.Cuts = append(h.Cuts, cut) })
}

// cutting marks a fault that can leave a write's outcome unknown.
func cutting(inject injector) injector {
	return func(r *run, ctx context.Context, s step) error {
		defer r.recordCut(everyReplica, r.recorder.now())
		return inject(r, ctx, s)
	}
}

func (r *run) cutUpstreams() {
	defer r.recordCut(behindBalancer, r.recorder.now())
	r.back.Cut()
}

func onAPIServer(impair func(*cluster.APIServer)) injector {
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
	return r.outage(history.Outage{Replicas: []int{s.target}, Restart: true}, func() error {
		return errors.Join(r.recordMisses(ctx, s.target), r.pawls[s.target].Restart(ctx))
	})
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
