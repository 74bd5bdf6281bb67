package rescue

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/pawl-proxy/pawl/internal/manifests"
)

// refusedRounds is how often a task is tried again whose gets are refused.
const refusedRounds = 3

// A source is somewhere that lost objects may be, and what is left to do there.
type source struct {
	// do does one task, which may lead to more.
	do   func(context.Context, task) (more []task, err error)
	todo []task
	// problems holds the latest error of each task that has failed, whether or not it is to be tried again.
	problems map[task]error
	rounds   int
}

// work tries each task once. An error means that no other source would fare better.
func (s *source) work(ctx context.Context) error {
	s.rounds++
	var again []task
	defer func() { s.todo = append(s.todo, again...) }()
	for len(s.todo) > 0 {
		t := s.todo[0]
		more, err := s.do(ctx, t)
		if ctx.Err() != nil {
			return ctx.Err()
		} else if errors.Is(err, manifests.ErrDisk) || errors.Is(err, errNoStorage) {
			return err
		}
		s.todo = slices.Concat(s.todo[1:], more)
		if err == nil || absent(err) {
			delete(s.problems, t)
			continue
		}
		if s.note(t, err); mayPass(err) || errors.Is(err, errGetRefused) && s.rounds <= refusedRounds {
			again = append(again, t)
		}
	}
	return nil
}

// mayPass reports whether trying again could help.
func mayPass(err error) bool {
	if code, ok := errors.AsType[refusal](err); ok {
		return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
	}
	return !errors.Is(err, errWithheld) && !errors.Is(err, errUndecodable) && !errors.Is(err, manifests.ErrTooMany)
}

func (s *source) note(t task, err error) {
	if s.problems == nil {
		s.problems = map[task]error{}
	}
	s.problems[t] = err
}

func (s *source) failAll(err error) {
	for _, t := range s.todo {
		s.note(t, err)
	}
}
