package main

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/test/process"
)

// A kubelet restarts a container at once the first time, and then after pauses that double.
const firstPause, longestPause = 10 * time.Second, 5 * time.Minute

// A supervisor keeps one program running, as a kubelet would.
type supervisor struct {
	stop func()

	mu      sync.Mutex
	current *process.Process
	exits   []time.Time
	err     error
}

// supervise calls start, again after each exit, and then restarted with the number of restarts.
func supervise(start func() (*process.Process, error), restarted func(ctx context.Context, count int)) (*supervisor, error) {
	running, err := start()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var work sync.WaitGroup
	s := &supervisor{current: running, stop: func() { cancel(); work.Wait() }}
	work.Go(func() {
		for count, pause := 1, time.Duration(0); ; count, pause = count+1, min(max(firstPause, 2*pause), longestPause) {
			select {
			case <-ctx.Done():
				running.Kill()
				return
			case <-running.Exited():
			}
			s.update(func() { s.exits = append(s.exits, time.Now()) })
			if sleep(ctx, pause) != nil {
				return
			}
			if running, err = start(); err != nil {
				s.update(func() { s.err = err })
				return
			}
			s.update(func() { s.current = running })
			work.Go(func() { restarted(ctx, count) })
		}
	})
	return s, nil
}

func (s *supervisor) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// exitsAround counts the exits before and after a time.
func (s *supervisor) exitsAround(at time.Time) (before, after int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, exit := range s.exits {
		if exit.Before(at) {
			before++
		}
	}
	return before, len(s.exits) - before
}

// state is how many lists the informers of all runs have finished, and whether the program runs now.
func (s *supervisor) state() (lists int, running bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// client-go's reflector logs this at -v=2.
	return strings.Count(s.current.Log(), "Caches populated"), s.current.Running(), s.err
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return context.Cause(ctx)
}
