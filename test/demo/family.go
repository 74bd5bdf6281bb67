package main

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// A family is a running operator with its Databases and their Pods, in a namespace of their own.
type family struct {
	*stage
	namespace string
	workload  workload
	operator  *instance

	parents, children int
}

// startFamily returns once the operator's watches are open. The operator must then be stopped.
func (s *stage) startFamily(ctx context.Context, namespace string, w workload, r route) (_ *family, err error) {
	f := &family{stage: s, namespace: namespace, workload: w}
	if f.operator, err = s.newInstance("operator", r, w.command(namespace)); err != nil {
		return nil, err
	}
	// With two threads, a starved machine can hold back the informer's while the other reconciles. No proxy can see that.
	if err := f.operator.start("GOMAXPROCS=1"); err != nil {
		return nil, err
	}
	if err := f.awaitLog(ctx, "Starting workers"); err != nil {
		f.operator.stop()
		return nil, err
	}
	return f, nil
}

// raise creates Databases, each once the operator is content with the last, and counts the Pods that they get.
func (f *family) raise(ctx context.Context, more int, n narrator) error {
	pods := f.healthy.Client(cluster.Admin).CoreV1().Pods(f.namespace)
	for range more {
		f.parents++
		if err := f.workload.add(ctx, f.namespace, f.parents); err != nil {
			return err
		}
		if err := f.awaitLog(ctx, nthDatabase(f.parents)+" has a backup"); err != nil {
			return err
		}
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		n.say("operator", "backup Pods started for %s: %d", nthDatabase(f.parents), len(list.Items)-f.children)
		f.children = len(list.Items)
	}
	return nil
}

// raiseDuplicates is raise for an operator that pawl does not guard. On a starved machine a create can outlast the lag.
func (f *family) raiseDuplicates(ctx context.Context, more int, n narrator) error {
	const most = 40
	err := f.raise(ctx, more, n)
	for err == nil && f.children == f.parents && f.parents < most {
		err = f.raise(ctx, 1, n)
	}
	return err
}

func (f *family) awaitLog(ctx context.Context, text string) error {
	return f.operator.Await(ctx, func(context.Context) error {
		if !strings.Contains(f.operator.Log(), text) {
			return fmt.Errorf("the operator has not printed %q", text)
		}
		return nil
	})
}
