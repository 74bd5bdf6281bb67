package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

const eventLag = 300 * time.Millisecond

const childrenIntroduction = `
3. Duplicate children

The operator starts a backup Pod for a Database unless its informer shows one, and looks again 10 ms later.
Its apiserver sends events %s late.
`

// duplicateChildren runs the operator twice under lag, and fails unless it makes duplicates only without the flag.
func duplicateChildren(ctx context.Context, s *stage) error {
	operator, err := s.backups(ctx, "controller-runtime")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, childrenIntroduction, eventLag)
	without, err := s.playDuplicateChildren(ctx, operator)
	if err != nil {
		return err
	}
	with, err := s.playDuplicateChildren(ctx, operator, "--events-first="+cluster.Admin.User)
	if err == nil && (without == 0 || with > 0) {
		return errors.New("the operator should have made duplicates without the flag, and only then")
	}
	return err
}

func (s *stage) playDuplicateChildren(ctx context.Context, operator workload, flags ...string) (duplicates int, err error) {
	namespace, err := s.newNamespace(ctx)
	if err != nil {
		return 0, err
	}
	r, err := s.underPawlRun(s.lagging, flags...)
	if err != nil {
		return 0, err
	}
	n := s.announce(flags)
	f, err := s.startFamily(ctx, namespace, operator, r)
	if err != nil {
		return 0, err
	}
	defer f.operator.stop()
	s.lagging.Relay.Delay(eventLag)
	defer s.lagging.Relay.Heal()
	raise := f.raise
	if len(flags) == 0 {
		raise = f.raiseDuplicates
	}
	if err := raise(ctx, 3, n); err != nil {
		return 0, err
	}
	if f.children > f.parents {
		n.say("result", "DUPLICATES: %d Pods for %d Databases", f.children, f.parents)
	} else {
		n.say("result", "no duplicate: %d Pods for %d Databases", f.children, f.parents)
	}
	return f.children - f.parents, nil
}
