package main

import (
	"context"
	"encoding/json"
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
	// lostTime is how much a restore loses: enough for the heartbeat to show it.
	lostTime = 2500 * time.Millisecond
	// incidentPatience is how long the run waits for an incident before it leaves that to the validator.
	incidentPatience = 20 * time.Second
	// fenceTime is how long clients meet the fence, and poisonTime how long poisoned apiservers serve beside a clean one.
	fenceTime, poisonTime = time.Second, 3 * time.Second
	revisionBump          = 1_000_000
	listPause             = 300 * time.Millisecond
)

var restores = []faultKind{
	// As Kubernetes' documentation advises: watch caches rebuild by themselves.
	{"restore-bumped", func(r *run, ctx context.Context, _ step) error {
		return r.rollBack(ctx, nil, func(snapshot string) error { return r.cluster.Etcd.RestoreBumped(ctx, snapshot, revisionBump) })
	}},
	{"restore-stopped", func(r *run, ctx context.Context, _ step) error {
		return r.rollBack(ctx, nil, func(snapshot string) error {
			for _, server := range r.cluster.APIServers {
				server.Kill()
			}
			return errors.Join(r.cluster.Etcd.Restore(ctx, snapshot), r.cluster.RestartAPIServers(ctx))
		})
	}},
	// Every apiserver is poisoned. One is restarted before the acknowledgement, and the others a while after it.
	{"restore-running", func(r *run, ctx context.Context, s step) error {
		servers := r.cluster.APIServers
		others := slices.Concat(servers[:s.target], servers[s.target+1:])
		defer r.leftPoisoned.Clear()
		err := r.rollBack(ctx, servers[s.target:s.target+1], func(snapshot string) error {
			for _, server := range others {
				r.leftPoisoned.Store(server, nil)
			}
			return r.cluster.Etcd.Restore(ctx, snapshot)
		})
		if err != nil {
			return err
		}
		sleep(ctx, poisonTime)
		defer r.recordCut(everyReplica, r.recorder.now())
		return restart(ctx, others)
	}},
}

// rollBack makes storage lose its latest writes, and then acts as an administrator would: waits for the incidents,
// restarts some apiservers, acknowledges, and replaces the candidates' pods.
func (r *run) rollBack(ctx context.Context, poisoned []*cluster.APIServer, restore func(snapshot string) error) error {
	if err := r.createVolumes(ctx); err != nil {
		return err
	}
	successors, err := r.cluster.newDeployment(ctx)
	if err != nil {
		return err
	}
	defer r.deploy(successors)
	snapshot, err := r.cluster.Etcd.Snapshot(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(r.chronicle.markLoss(ctx), r.loseVolumes(ctx)); err != nil {
		return err
	}
	sleep(ctx, lostTime)
	if err := r.listIncidents(ctx); err != nil {
		return err
	}
	return r.outage(history.Outage{Replicas: everyReplica}, func() error {
		r.twins.paused.Store(true)
		if err := r.endEra(ctx); err != nil {
			return err
		}
		restoring := r.recorder.now()
		if err := restore(snapshot); err != nil {
			return err
		}
		if err := r.beginEra(ctx); err != nil {
			return err
		}
		r.awaitIncidents(ctx, restoring)
		sleep(ctx, fenceTime)
		if err := restart(ctx, poisoned); err != nil {
			return err
		}
		r.volumesDoomed.Store(true)
		r.restores.Add(1)
		r.twins.paused.Store(false)
		return r.acknowledge(ctx)
	})
}

func (r *run) beginEra(ctx context.Context) (err error) {
	if r.chronicle, err = startChronicle(ctx, r.cluster.Etcd.Client, r.recorder); err != nil {
		return err
	}
	err = r.cluster.Heal(ctx)
	r.eraBegan = r.recorder.now()
	return err
}

func (r *run) endEra(ctx context.Context) error {
	ending := r.chronicle
	if ending == nil {
		return errors.New("a restore did not finish, so the history is not whole")
	}
	r.chronicle = nil
	return ending.end(ctx, r.eraBegan)
}

func restart(ctx context.Context, servers []*cluster.APIServer) error {
	var group errgroup.Group
	for _, server := range servers {
		group.Go(func() error { return server.Restart(ctx) })
	}
	return group.Wait()
}

// listIncidents notes the incidents that are new.
func (r *run) listIncidents(ctx context.Context) error {
	for replica, pawl := range r.pawls {
		text, err := pawl.Ask(ctx, "incidents", "list", "-o", "json")
		if err != nil {
			return err
		}
		var listed struct{ Incidents []struct{ ID json.Number } }
		if err := json.Unmarshal([]byte(text), &listed); err != nil {
			return fmt.Errorf("pawl incidents list printed %q: %w", text, err)
		}
		for _, incident := range listed.Incidents {
			id := incident.ID.String()
			if !slices.ContainsFunc(r.incidents, func(known history.Incident) bool { return known.Replica == replica && known.ID == id }) {
				r.incidents = append(r.incidents, history.Incident{Replica: replica, ID: id, Found: r.recorder.now()})
			}
		}
	}
	return nil
}

func (r *run) awaitIncidents(ctx context.Context, since history.Time) {
	ctx, cancel := context.WithTimeout(ctx, incidentPatience)
	defer cancel()
	for replica := range r.pawls {
		opened := func(incident history.Incident) bool { return incident.Replica == replica && incident.Found > since }
		for !slices.ContainsFunc(r.incidents, opened) && sleep(ctx, listPause) {
			_ = r.listIncidents(ctx) // It is tried again, and the last listing of the run must succeed.
		}
	}
}

func (r *run) acknowledge(ctx context.Context) error {
	var group errgroup.Group
	for i := range r.incidents {
		incident := &r.incidents[i]
		if incident.Acknowledged > 0 {
			continue
		}
		// An attempt that fails may still have lifted the fence. It can also take longer than Poll allows one.
		incident.Acknowledging = r.recorder.now()
		group.Go(func() error {
			return process.Poll(ctx, func(context.Context) error {
				if _, err := r.pawls[incident.Replica].Ask(ctx, "incidents", "ack", incident.ID); err != nil {
					sleep(ctx, listPause)
					return err
				}
				incident.Acknowledged = r.recorder.now()
				return nil
			})
		})
	}
	return group.Wait()
}
