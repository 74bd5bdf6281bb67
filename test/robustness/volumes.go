package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// recoveryPatience outlasts the 2 minutes for which pawl waits for a watch, and the 15 s after that.
	recoveryPatience = 4 * time.Minute
	recoveryPause    = 2 * time.Second
)

// A volume is an object that a restore brings back or reverts. The shared objects are deleted too often to show
// whether pawl protects it for long.
type volume struct {
	resource resource
	name     string
}

// newControllers gives each replica a deleted and a changed volume of each resource.
func newControllers() (all []*controller) {
	for n := range controllers {
		all = append(all, &controller{
			replica: n / len(resources) % replicas,
			user:    cluster.User(users - controllers + n),
			deleted: volume{resources[n%len(resources)], fmt.Sprintf("deleted-%d", n)},
			changed: volume{resources[(n+1)%len(resources)], fmt.Sprintf("changed-%d", n)},
		})
	}
	return all
}

// createVolumes prepares for a snapshot.
func (r *run) createVolumes(ctx context.Context) error {
	r.volumesDoomed.Store(false)
	return r.writeVolumes(ctx, history.Create, history.Create)
}

// loseVolumes makes the writes that the restore will undo.
func (r *run) loseVolumes(ctx context.Context) error {
	return r.writeVolumes(ctx, history.Delete, history.Patch)
}

func (r *run) writeVolumes(ctx context.Context, ofDeleted, ofChanged history.Verb) (err error) {
	c := newClient(r.recorder, rand.New(rand.NewPCG(r.options.seed, 2)), sharedAddress, newFront(r.back.Endpoint), history.Direct, cluster.Admin)
	defer c.close()
	for _, ctl := range r.controllers {
		err = errors.Join(err, c.insist(ctx, ofDeleted, ctl.deleted), c.insist(ctx, ofChanged, ctl.changed))
	}
	return err
}

// insist repeats a write until it is done, or has nothing left to do.
func (c *client) insist(ctx context.Context, verb history.Verb, v volume) error {
	return process.Poll(ctx, func(ctx context.Context) error {
		var op *history.Operation
		if verb == history.Delete {
			op = c.delete(ctx, v.resource, v.name)
		} else {
			op = c.write(ctx, v.resource, verb, v.name)
		}
		if op.Succeeded() || op.Code == http.StatusNotFound || op.Code == http.StatusConflict {
			return nil
		}
		return errors.New(op.String())
	})
}

// awaitRecovery waits until every controller has written again after the latest restore, restarted, and deleted its volumes.
func (r *run) awaitRecovery(ctx context.Context) error {
	// Without pawl, informers may never learn of a restore.
	if r.options.direct {
		return nil
	}
	began := time.Now()
	for !r.recovered() {
		if !sleep(ctx, recoveryPause) {
			return ctx.Err()
		}
		// Nobody recovers behind a fence. The validator reports the incident.
		if err := r.listIncidents(ctx); err != nil || slices.ContainsFunc(r.incidents, isOpen) {
			return err
		}
		if time.Since(began) > recoveryPatience {
			return fmt.Errorf("a controller has not recovered %s after the last fault", recoveryPatience)
		}
	}
	return nil
}

func isOpen(incident history.Incident) bool { return incident.Acknowledged == 0 }

func (r *run) recovered() bool {
	waiting := map[int]bool{}
	for _, ctl := range r.controllers {
		if ctl.recovered.Load() < r.restores.Load() {
			waiting[ctl.replica] = true
		}
	}
	return len(waiting) == 0 || r.options.brief && len(waiting) < replicas
}
