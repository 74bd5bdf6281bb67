package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

const (
	// The Database orders has wanted replicas in the snapshot, and mistaken in the history that is lost.
	wanted, mistaken = 3, 1
	revisionBump     = 1_000_000
	// incident is the first that a new pawl opens.
	incident = "1"
)

type step = func(context.Context) error

// play leads up to the restore, and then takes the given steps.
func (s *stage) play(ctx context.Context, after ...step) (result, error) {
	s.began = time.Now()
	for _, step := range slices.Concat([]step{s.backUp, s.makeTheMistake, s.restore}, after) {
		if err := step(ctx); err != nil {
			return result{}, err
		}
	}
	now, err := s.settle(ctx)
	if err != nil {
		return result{}, err
	}
	r := s.result(now)
	if len(r.Destroyed) > 0 {
		s.say("operator", "learns that orders has %d replicas, and makes %s again, EMPTY", now.replicas["orders"], strings.Join(r.Destroyed, " and "))
	}
	return r, nil
}

func (s *stage) backUp(ctx context.Context) (err error) {
	if s.backedUp, err = s.scale(ctx, "orders", wanted); err != nil {
		return err
	}
	s.say("user", "creates orders with %d replicas; volumes: %s", wanted, strings.Join(names(s.backedUp.volumes), " "))
	if s.snapshot, err = s.cluster.Etcd.Snapshot(ctx); err == nil {
		s.say("admin", "backs etcd up")
	}
	return err
}

func (s *stage) makeTheMistake(ctx context.Context) (err error) {
	if _, err := s.scale(ctx, "payments", 1); err != nil {
		return err
	}
	if s.lost, err = s.scale(ctx, "orders", mistaken); err == nil {
		s.say("user", "creates payments, and scales orders to %d by mistake; volumes: %s", mistaken, strings.Join(names(s.lost.volumes), " "))
	}
	return err
}

func (s *stage) restore(ctx context.Context) error {
	s.operator.skipOutput()
	s.operator.held.Store(true)
	err := s.cluster.Etcd.RestoreBumped(ctx, s.snapshot, revisionBump)
	if err == nil {
		s.say("admin", "restores etcd, with --bump-revision as Kubernetes advises")
	}
	return err
}

// meetRestoredVolumes tells what the operator does while its Database is from the lost history, and then lets it list that.
func (s *stage) meetRestoredVolumes(ctx context.Context) error {
	defer s.operator.held.Store(false)
	var last string
	for _, volume := range names(s.backedUp.volumes) {
		if _, kept := s.lost.volumes[volume]; kept {
			continue
		}
		outcome, err := s.operator.await(ctx, "delete volume "+volume+": (.*)")
		if err != nil {
			return err
		}
		if last == "" {
			s.say("operator", "sees the restored volumes, but still holds orders with %d replica", mistaken)
		}
		if last = outcome[0]; last == "done" {
			s.say("operator", "DELETES %s", volume)
		} else {
			s.say("operator", "may not delete %s: %s", volume, last)
		}
	}
	return nil
}

// ask repeats a command of pawl's until it succeeds.
func (s *stage) ask(ctx context.Context, args ...string) (output string, err error) {
	err = process.Poll(ctx, func(ctx context.Context) (err error) {
		if output, err = s.pawl.Ask(ctx, args...); err != nil {
			time.Sleep(200 * time.Millisecond) // Each try is a new process.
		}
		return err
	})
	return output, err
}

func (s *stage) meetTheFence(ctx context.Context) error {
	if _, err := s.ask(ctx, "incidents", "show", incident); err != nil {
		return err
	}
	_, err := s.pawl.Client(cluster.Admin).CoreV1().RESTClient().Get().Resource("persistentvolumeclaims").MaxRetries(0).Do(ctx).Get()
	if !apierrors.IsServiceUnavailable(err) {
		return errors.Join(errors.New("pawl has an incident, so a list should get 503"), err)
	}
	s.say("clients", "get 503: %v", err)
	return nil
}

func (s *stage) readAccount(ctx context.Context) error {
	// An export fails until pawl has saved all that it can.
	if _, err := s.ask(ctx, "incidents", "export", incident, "--manifests"); err != nil {
		return err
	}
	account, err := s.pawl.Ask(ctx, "incidents", "show", incident)
	s.quote("pawl incidents show "+incident, account)
	return err
}

// putBack leaves out the lost change to orders, which was the mistake.
func (s *stage) putBack(ctx context.Context) error {
	kubectl, err := cluster.Kubectl(ctx)
	if err != nil {
		return err
	}
	export, apply := []string{"incidents", "export", incident, "--manifests"}, []string{"apply", "-l", "database=payments", "-f", "-"}
	manifests, err := s.pawl.Ask(ctx, export...)
	if err != nil {
		return err
	}
	// Through pawl, kubectl would meet the fence.
	kubeconfig := filepath.Join(s.cluster.Dir, "admin.kubeconfig")
	if err := s.apiserver.WriteKubeconfig(kubeconfig, cluster.Admin); err != nil {
		return err
	}
	command := process.Command(ctx, kubectl, append(apply, "--kubeconfig="+kubeconfig, "--cache-dir="+filepath.Join(s.cluster.Dir, "kubectl"))...)
	command.Stdin = strings.NewReader(manifests)
	applied, err := process.Output(command)
	s.quote(fmt.Sprintf("pawl %s | kubectl %s", strings.Join(export, " "), strings.Join(apply, " ")), applied)
	return err
}

func (s *stage) acknowledge(ctx context.Context) error {
	s.operator.skipOutput()
	output, err := s.pawl.Ask(ctx, "incidents", "ack", incident)
	s.quote("pawl incidents ack "+incident, output)
	return err
}

// carryOn shows that the same process works again.
func (s *stage) carryOn(ctx context.Context) error {
	s.say("user", "scales payments to 2; pawl waits until the operator has listed everything again, and 15 s more")
	now, err := s.scale(ctx, "payments", 2)
	if err == nil {
		s.say("operator", "writes again, with no restart; volumes: %s", strings.Join(names(now.volumes), " "))
	}
	return err
}
