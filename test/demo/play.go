package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

const listAtRevisionZero = "KUBE_FEATURE_WatchListClient=false"

// act is one telling of the story, in a namespace of its own.
type act struct {
	*stage
	narrator
	namespace string
	command   []string

	runs    int
	running *process.Process // The operator's latest run.
}

// play tells the story with the operator run by wrapper, if any, and reports whether the operator was fooled.
func (s *stage) play(ctx context.Context, namespace string, wrapper ...string) (fooled bool, err error) {
	a := &act{stage: s, namespace: namespace, command: slices.Concat(wrapper, []string{s.operator}), narrator: narrator{s.out, time.Now()}}
	defer s.lagging.Relay.Heal()
	defer a.stopOperator()
	for _, step := range []func(context.Context) error{
		func(ctx context.Context) error { return a.createNamespace(ctx, namespace) },
		func(context.Context) error { return a.startOperator("starts", a.healthy) },
		func(ctx context.Context) error { return a.ask(ctx, wanted) },
		func(ctx context.Context) error { return a.ask(ctx, scaledDown) },
		func(ctx context.Context) error {
			defer a.say(a.lagging.Name, "its watch cache stops at %d replica; /readyz stays green", scaledDown)
			return a.stopCacheAt(ctx, namespace, scaledDown)
		},
		func(ctx context.Context) error { return a.ask(ctx, wanted) },
		func(context.Context) error { return a.startOperator("restarts", a.lagging) },
		func(ctx context.Context) error { return a.awaitReconcile(ctx, 0) },
	} {
		if err := step(ctx); err != nil {
			return false, err
		}
	}
	return a.verdict(ctx)
}

// startOperator runs the operator anew. Its kubeconfig names one apiserver, so pawl has no healthy one to turn to.
func (a *act) startOperator(verb string, server *cluster.APIServer) (err error) {
	a.stopOperator()
	a.runs++
	files := filepath.Join(a.cluster.Dir, fmt.Sprintf("%s-%d", a.namespace, a.runs))
	if err := server.WriteKubeconfig(files+".kubeconfig", cluster.Admin); err != nil {
		return err
	}
	a.say("operator", "%s, and lands on %s", verb, server.Name)
	a.running, err = process.Start(files+".log", []string{"KUBECONFIG=" + files + ".kubeconfig", listAtRevisionZero}, a.command[0], a.command[1:]...)
	return err
}

func (a *act) stopOperator() {
	if a.running != nil {
		a.running.Terminate(30 * time.Second)
	}
}

// ask sets the Database's replicas, and waits for the operator to act on that.
func (a *act) ask(ctx context.Context, replicas int64) error {
	before := len(a.reconciles())
	if err := a.scale(ctx, a.namespace, replicas); err != nil {
		return err
	}
	a.say("user", "asks for replicas: %d", replicas)
	return a.awaitReconcile(ctx, before)
}

// reconciles lists the replicas that this run of the operator has acted on.
func (a *act) reconciles() []string {
	var all []string
	pattern := regexp.MustCompile(`reconciled ` + a.namespace + `/\S+ replicas=(\d+)\n`)
	for _, match := range pattern.FindAllStringSubmatch(a.running.Log(), -1) {
		all = append(all, match[1])
	}
	return slices.Compact(all)
}

// awaitReconcile waits for the one at an index of reconciles.
func (a *act) awaitReconcile(ctx context.Context, index int) error {
	return a.running.Await(ctx, func(context.Context) error {
		all := a.reconciles()
		if len(all) <= index {
			return errors.New("the operator has not acted")
		}
		a.say("operator", "reads replicas: %s, and sets the StatefulSet to %[1]s", all[index])
		return nil
	})
}

func (a *act) verdict(ctx context.Context) (fooled bool, err error) {
	set, err := a.healthy.Client(cluster.Admin).AppsV1().StatefulSets(a.namespace).Get(ctx, databaseName, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	// The user asked three times. A later generation is a change that nobody asked for, even if it was undone.
	if set.Generation > 3 {
		a.say("result", "SCALED DOWN to %d of the %d replicas asked for: a live database node is shut down", *set.Spec.Replicas, wanted)
		return true, nil
	}
	a.say("result", "untouched: %d of the %d replicas asked for", *set.Spec.Replicas, wanted)
	return false, nil
}
