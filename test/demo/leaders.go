package main

import (
	"context"
	"errors"
	"fmt"
)

const leadersIntroduction = `
2. Two leaders

Two copies of an operator elect a leader, which starts a backup Pod for each new Database. Then the leader is frozen, as by
a paused VM or a starved node. Its elector does not stop it from writing when it wakes.
`

// twoLeaders freezes a leader twice, and fails unless it writes beside its successor only without the flag.
func twoLeaders(ctx context.Context, s *stage) error {
	operator, err := s.backups(ctx, "controller-runtime")
	if err != nil {
		return err
	}
	fmt.Fprint(s.out, leadersIntroduction)
	var late [2]int
	for i, guarded := range []bool{false, true} {
		err := retake(func(error) { fmt.Fprintln(s.out, "  That showed nothing either way. Once more:") }, func() (err error) {
			late[i], err = s.playTwoLeaders(ctx, operator, guarded)
			return err
		})
		if err != nil {
			return err
		}
	}
	if late[0] == 0 || late[1] > 0 {
		return errors.New("the old leader should have written beside its successor without the flag, and only then")
	}
	return nil
}

func leaderFlags(namespace string, guarded bool) []string {
	if !guarded {
		return nil
	}
	return []string{"--leader-lease=" + namespace + "/" + leaseName}
}

// playTwoLeaders returns how many writes the old leader made after its successor's first.
func (s *stage) playTwoLeaders(ctx context.Context, operator workload, guarded bool) (late int, err error) {
	namespace, err := s.newNamespace(ctx)
	if err != nil {
		return 0, err
	}
	flags := leaderFlags(namespace, guarded)
	var routes [2]route
	for i := range routes {
		if routes[i], err = s.underPawlRun(s.healthy, flags...); err != nil {
			return 0, err
		}
	}
	e, err := s.newElection(namespace, operator, routes[0], routes[1])
	if err != nil {
		return 0, err
	}
	defer e.stop()
	n := s.announce(flags)
	if err := e.freezeLeader(ctx, n); err != nil {
		return 0, err
	}
	if late = len(e.lateWrites()); late > 0 {
		n.say("result", "TWO LEADERS: %s made %d writes after the first of %s", e.old.name, late, e.successor.name)
	} else {
		n.say("result", "one leader: %s made no write after the first of %s; pawl refused %d", e.old.name, e.successor.name, refusals(e.old))
	}
	return late, nil
}
