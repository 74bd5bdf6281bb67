package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	revisionBump = 1_000_000
	outageTime   = 2 * time.Minute
)

// restore makes storage go back, and waits for pawl's account of it.
func (d *drill) restore(ctx context.Context) (err error) {
	if d.bumped {
		err = d.cluster.Etcd.RestoreBumped(ctx, d.snapshot, revisionBump)
	} else {
		err = d.cluster.Etcd.Restore(ctx, d.snapshot)
	}
	if err != nil {
		return err
	}
	if err := d.awaitIncident(ctx, false); err != nil || d.fault == outage {
		return err
	}
	return d.replaceAPIServer(ctx)
}

// replaceAPIServer is a rolling restart. With a gap, leaders would exit by themselves, and leave pawl nothing to do.
func (d *drill) replaceAPIServer(ctx context.Context) error {
	if err := d.spare.Restart(ctx); err != nil {
		return err
	}
	d.use(d.spare)
	d.cluster.APIServers[0].Stop()
	for _, resource := range recorded {
		if err := d.recorder.follow(ctx, d.direct(), resource); err != nil {
			return err
		}
	}
	return d.awaitIncident(ctx, true)
}

func (d *drill) awaitIncident(ctx context.Context, surveyed bool) error {
	return await(ctx, func() error {
		text, err := d.pawl.Ask(ctx, "incidents", "list", "-o", "json")
		if err != nil {
			return err
		}
		var listed struct {
			Incidents []struct {
				ID       json.Number
				Surveyed bool
			}
		}
		if err := json.Unmarshal([]byte(text), &listed); err != nil {
			return err
		}
		if len(listed.Incidents) != 1 || surveyed && !listed.Incidents[0].Surveyed {
			return fmt.Errorf("want one incident with its account, got %s", text)
		}
		d.incident = listed.Incidents[0].ID.String()
		return nil
	})
}

// recoverFrom acknowledges the incident, and fills in what the controllers then do.
func (d *drill) recoverFrom(ctx context.Context, out *outcome) (err error) {
	if d.fault == outage {
		d.cluster.APIServers[0].Stop()
		if err := errors.Join(sleep(ctx, outageTime), d.whileBusy(ctx, d.replaceAPIServer)); err != nil {
			return err
		}
	}
	lists := map[string]int{}
	for _, c := range d.controllers {
		lists[c.name], _, _ = c.state()
	}
	if err := d.acknowledge(ctx); err != nil {
		return err
	}
	out.acknowledged = d.acknowledged
	defer func() {
		for _, c := range d.controllers {
			before, after := c.exitsAround(d.acknowledged)
			out.controllers = append(out.controllers, conduct{c.name, c.kind, c.elected(), before, after})
		}
	}()
	out.lastRelist, err = d.awaitQuiet(ctx, lists)
	var gap error
	if out.changes, gap = d.recorder.seen(); err != nil || gap != nil || d.ack == unprotected {
		return errors.Join(err, gap)
	}
	return d.proveWorking(ctx, out)
}

func (d *drill) acknowledge(ctx context.Context) error {
	if d.fault == killBefore {
		if err := d.pawl.Restart(ctx); err != nil {
			return err
		}
	}
	command := []string{"incidents", "ack", d.incident}
	if d.ack == ackRestart {
		command = append(command, "--restart")
	}
	d.acknowledged = time.Now()
	if _, err := d.pawl.Ask(ctx, command...); err != nil {
		return err
	}
	switch {
	case d.ack == unprotected:
		_, err := d.pawl.Ask(ctx, "mode", "observe")
		return err
	case d.fault == killAfter:
		return d.pawl.Restart(ctx)
	}
	return nil
}

// awaitQuiet returns once every controller has listed again, and none has listed or been down for the time to watch.
// Its result is the time from the acknowledgement to the last list.
func (d *drill) awaitQuiet(ctx context.Context, listsBefore map[string]int) (time.Duration, error) {
	latest := maps.Clone(listsBefore)
	lastList, lastDown := d.acknowledged, d.acknowledged
	for {
		var waiting []string
		for _, c := range d.controllers {
			lists, running, err := c.state()
			if err != nil {
				return 0, err
			}
			if lists != latest[c.name] {
				latest[c.name], lastList = lists, time.Now()
			}
			if lists < listsBefore[c.name]+2 { // Each has two informers or more.
				waiting = append(waiting, c.name)
			}
			if !running {
				lastDown = time.Now()
			}
		}
		switch quiet := min(time.Since(lastList), time.Since(lastDown)); {
		case len(waiting) == 0 && quiet >= d.watch:
			return lastList.Sub(d.acknowledged), nil
		case time.Since(d.acknowledged) > patience+d.watch:
			return 0, fmt.Errorf("the controllers have not settled; these have not listed again: %v", waiting)
		}
		if err := sleep(ctx, time.Second); err != nil {
			return 0, err
		}
	}
}

// proveWorking has every controller create, then delete what it created, and at last delete something restored.
func (d *drill) proveWorking(ctx context.Context, out *outcome) error {
	rescale := func(replicas int, which func(*controller) bool) error {
		return d.each(func(c *controller) error {
			if !which(c) {
				return nil
			}
			if err := d.rescale(ctx, c, replicas); err != nil {
				return fmt.Errorf("after the recovery, a scale to %d was not followed: %w", replicas, err)
			}
			return nil
		})
	}
	all := func(*controller) bool { return true }
	err := rescale(4, all)
	// Until here nobody has asked for less, so the record of damage goes on.
	later, gap := d.recorder.seen()
	out.changes = append(out.changes, slices.DeleteFunc(later[len(out.changes):], func(c change) bool { return !c.damage() })...)
	if err := errors.Join(err, gap); err != nil {
		return err
	}
	if err := rescale(3, all); err != nil {
		return err
	}
	// A restart frees a controller by itself. The others need a person's word.
	if err := rescale(2, func(c *controller) bool { return c.elected() && d.ack == ackRestart }); err != nil {
		return err
	}
	if _, err := d.pawl.Ask(ctx, "incidents", "release", d.incident); err != nil {
		return err
	}
	return rescale(2, all)
}
