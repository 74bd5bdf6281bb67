package guard

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
)

const (
	// secondTryPause lets the pool learn that a connection has broken.
	secondTryPause = 50 * time.Millisecond
	// A check that fails within secondTryWithin has not run out of time.
	secondTryWithin = 3500 * time.Millisecond
)

// A check is a task that a request waits for.
type check struct {
	task rules.Task
	why  rules.Why
	// turn is of the task or, if narrowed is set, of the Narrow check that stands in for it.
	turn     *turn
	narrowed bool
	asked    time.Time
}

// start asks for a task.
func (a *Admission) start(task rules.Task, why rules.Why) check {
	if gate := a.g.gates.Load().Named(task.Domain); gate != nil && gate.State == rules.PartlyChecked {
		return check{task, why, a.askNarrow(task, why), true, time.Now()}
	}
	return check{task, why, a.g.ask(task, why), false, time.Now()}
}

func (a *Admission) askNarrow(task rules.Task, why rules.Why) *turn {
	if why.Verb, why.Ref = rules.List, a.ref; a.ref.Name != "" && !a.request.ReadsCache() {
		why.Verb = rules.Get
	}
	return a.g.ask(a.request.Narrowed(task, a.credential.Key()), why)
}

// await waits until a check has passed. One that fails early may only have met a connection as it broke, and is made
// once more. The error is for the client.
func (a *Admission) await(ctx context.Context, c check) error {
	began := time.Now()
	err := a.awaitOrNarrow(ctx, c)
	if !errors.Is(err, errUnanswered) || time.Since(began) >= secondTryWithin {
		return err
	}
	if await(ctx, nil, secondTryPause); ctx.Err() != nil || c.task.At.Link != nil && !c.task.At.Link.Usable() {
		return err
	}
	return a.awaitOrNarrow(ctx, a.start(c.task, c.why))
}

// awaitOrNarrow waits until a check, or the Narrow one that stands in for it, has passed.
func (a *Admission) awaitOrNarrow(ctx context.Context, c check) error {
	mayNarrow := func() bool {
		gate := a.g.gates.Load().Named(c.task.Domain)
		return gate != nil && gate.MayNarrow() && ctx.Err() == nil
	}
	narrow := c.turn
	if !c.narrowed {
		if a.g.awaitWhileAnswered(ctx, c) == nil {
			return nil
		} else if !mayNarrow() {
			return forClient(c.turn.Wait(ctx), false)
		}
		narrow = a.askNarrow(c.task, c.why)
	}
	if err := narrow.Wait(ctx); !errors.Is(err, rules.ErrOwnAnswers) {
		return forClient(err, c.task.Kind != rules.PoisonTest)
	}
	if !c.narrowed && c.turn.Wait(ctx) == nil {
		return nil
	}
	err := a.g.ask(c.task, c.why).Wait(ctx)
	if err != nil && c.task.At == (rules.Target{}) && mayNarrow() {
		a.g.do(func(m *rules.Machine) { m.CheckPartly(c.task.Domain, err) })
		return nil
	}
	return forClient(err, false)
}

// awaitWhileAnswered waits for a check, but gives up once none of pawl's reads has been answered for a while. That
// counts from when the check was asked for. After one such wait there is no other until a read is answered, so those for
// a request's checks do not add up.
func (g *Guard) awaitWhileAnswered(ctx context.Context, c check) error {
	for {
		answered := g.answered.Load()
		left := rules.OwnPatience - min(time.Since(c.asked), time.Since(time.Unix(0, answered)))
		if g.gaveUp.Load() > answered {
			left = 0
		}
		if await(ctx, c.turn.Done(), left); closed(c.turn.Done()) || ctx.Err() != nil {
			return c.turn.Wait(ctx)
		} else if left <= 0 {
			g.gaveUp.Store(answered + 1)
			return errUnanswered
		}
	}
}

// forClient passes on an apiserver's error only if it was for the client's own credential and resource.
func forClient(err error, theirs bool) error {
	switch answer, ok := errors.AsType[*apiclient.Error](err); {
	case err == nil:
		return nil
	case !ok || !theirs:
		return errUnanswered
	case answer.Status.Code != 0:
		return &apierrors.StatusError{ErrStatus: answer.Status}
	case answer.Code == http.StatusTooManyRequests:
		return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	default:
		return errUnanswered
	}
}
