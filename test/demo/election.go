package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/test/process"
)

const (
	leaseName                                 = "leader"
	leaseDuration, renewDeadline, retryPeriod = 6 * time.Second, 4 * time.Second, 500 * time.Millisecond
	// workPeriod is how often the user gives two leaders something to do.
	workPeriod = 250 * time.Millisecond
	// refusal is part of pawl's answer to a deposed leader, which controllers log.
	refusal = "this process no longer holds the Lease"
)

// errSpoiled means that a take proves nothing either way. A leader that is frozen in the middle of a renewal exits as soon
// as it is thawed, and one on a starved machine can miss its renew deadline.
var errSpoiled = errors.New("the take is spoiled")

// retake repeats a take that was spoiled, a few times. Any other failure is final.
func retake(report func(error), take func() error) error {
	err := take()
	for tries := 1; tries < 4 && errors.Is(err, errSpoiled); tries++ {
		report(err)
		err = take()
	}
	return err
}

// A workload is a controller, and a way to keep it writing.
type workload struct {
	command func(namespace string) []string
	// add gives it its nth piece of work.
	add func(ctx context.Context, namespace string, n int) error
}

// An election is two instances of a controller that compete for a Lease, in a namespace of their own.
type election struct {
	workload       workload
	old, successor *instance
	audit          audit
	added          int
	// succeeded is when the successor's first write arrived.
	succeeded time.Time
}

// newElection starts nothing. The result must be stopped.
func (s *stage) newElection(namespace string, w workload, old, successor route) (_ *election, err error) {
	command := slices.Concat(w.command(namespace), []string{
		"--leader-elect-resource-namespace=" + namespace, "--leader-elect-resource-name=" + leaseName,
		fmt.Sprint("--leader-elect-lease-duration=", leaseDuration), fmt.Sprint("--leader-elect-renew-deadline=", renewDeadline),
		fmt.Sprint("--leader-elect-retry-period=", retryPeriod),
	})
	e := &election{workload: w, audit: audit{server: s.healthy, namespace: namespace}}
	if e.old, err = s.newInstance("operator-a", old, command); err != nil {
		return nil, err
	}
	e.successor, err = s.newInstance("operator-b", successor, command)
	return e, err
}

func (e *election) stop() {
	e.old.stop()
	e.successor.stop()
}

// freezeLeader freezes the leader until the other has taken over, and then lets it run until it notices.
func (e *election) freezeLeader(ctx context.Context, n narrator) error {
	if err := e.old.start(); err != nil {
		return err
	}
	if err := e.awaitWrite(ctx, e.old); err != nil {
		return err
	}
	n.say(e.old.name, "takes the Lease for %s, and works", leaseDuration)
	e.old.freeze()
	n.say(e.old.name, "is frozen")
	if err := e.successor.start(); err != nil {
		return err
	}
	if err := e.awaitWrite(ctx, e.successor); err != nil {
		return err
	}
	e.succeeded = e.audit.since(time.Time{}, e.successor.name)[0].arrived
	n.say(e.successor.name, "takes the Lease over, and works")
	e.old.thaw()
	n.say(e.old.name, "is thawed, and believes that it leads")
	if err := e.workUntilExit(ctx, e.old); err != nil {
		return fmt.Errorf("%s has not noticed that it lost the Lease: %w", e.old.name, err)
	}
	n.say(e.old.name, "gives up renewing, and exits")
	// A later write also shows that the audit log has caught up.
	err := e.awaitWrite(ctx, e.successor)
	switch {
	case len(e.lateWrites()) > 0:
		return nil
	case err == nil && refusals(e.old) == 0:
		return fmt.Errorf("%w: %s tried no write after it was thawed", errSpoiled, e.old.name)
	}
	return err
}

// lateWrites are the old leader's, after the successor's first.
func (e *election) lateWrites() []write { return e.audit.since(e.succeeded, e.old.name) }

func refusals(i *instance) int { return strings.Count(i.Log(), refusal) }

// awaitWrite gives the leader something to do, and waits until an instance has written.
func (e *election) awaitWrite(ctx context.Context, i *instance) error {
	began := time.Now()
	if err := e.addWork(ctx); err != nil {
		return err
	}
	err := i.Await(ctx, func(context.Context) error {
		if err := e.audit.read(); err != nil || len(e.audit.since(began, i.name)) > 0 {
			return err
		}
		return errors.New("it has not written")
	})
	if errors.Is(err, process.ErrExited) {
		return fmt.Errorf("%w: %w", errSpoiled, err)
	}
	return err
}

// workUntilExit keeps adding work for as long as an instance runs.
func (e *election) workUntilExit(ctx context.Context, i *instance) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		if err := e.addWork(ctx); err != nil {
			return err
		}
		select {
		case <-i.Exited():
			return nil
		case <-time.After(workPeriod):
		}
	}
}

func (e *election) addWork(ctx context.Context) error {
	e.added++
	return e.workload.add(ctx, e.audit.namespace, e.added)
}
