package guard

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/share"
)

// A turn is one run of a task, for all who asked before it began.
type turn = share.Turn[rules.Why]

// tick starts the background tasks that are not still running from the last time.
func (g *Guard) tick() {
	g.world.forgetDenials()
	g.forgetFits()
	var tasks []rules.Task
	uses := g.open.uses()
	g.do(func(m *rules.Machine) { tasks = m.Tick(uses) })
	for _, task := range tasks {
		g.askUnlessBusy(task, rules.Why{})
	}
}

// ask returns a turn of a task that has not yet begun.
func (g *Guard) ask(task rules.Task, why rules.Why) *turn {
	next, first := g.queues.Join(task, func(all *rules.Why) { all.Add(why) })
	if first {
		run := func() { _ = next.Run(g.ctx, func() error { return g.perform(task, next.Value) }) } // Wait returns the error.
		if !g.spawn(run) {
			run()
		}
	}
	return next
}

func (g *Guard) askUnlessBusy(task rules.Task, why rules.Why) {
	if !g.queues.Busy(task) {
		g.ask(task, why)
	}
}

// perform makes a task's reads until the rules are done with it. An error means that storage gave no answer.
func (g *Guard) perform(task rules.Task, why rules.Why) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	var job *rules.Job
	var firstFence, nextFence chan struct{}
	inputs := make(chan func(*rules.Machine))
	input := func(m *rules.Machine) { job, firstFence, nextFence = m.Start(task, why), g.nextFence, g.nextFence }
	for ctx.Err() == nil {
		g.do(input)
		if over, err := job.Result(); over {
			// Callers' credentials stand in for one that is throttled, and a survey waits until that works again.
			if task.Kind != rules.PoisonTest && !task.As.Callers && closed(firstFence) {
				g.lendToSurveys()
			}
			return err
		}
		for _, read := range job.Reads() {
			readers.Go(func() { g.answer(ctx, read, inputs) })
		}
		select {
		case input = <-inputs:
		case <-nextFence:
			input = func(m *rules.Machine) {
				nextFence = g.nextFence
				m.FenceWentUp(task, job)
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (g *Guard) answer(ctx context.Context, read *rules.Read, inputs chan<- func(*rules.Machine)) {
	answer := g.readTwiceIfOvertaken(ctx, *read)
	select {
	case inputs <- func(m *rules.Machine) { m.Answer(read, answer) }:
	case <-ctx.Done():
	}
}

// readTwiceIfOvertaken sends a get again, beside the first, once a read that was sent much later has been answered. The
// first may be left in a queue that pawl's credential has got out of.
func (g *Guard) readTwiceIfOvertaken(ctx context.Context, read rules.Read) rules.Answer {
	if read.Verb != rules.Get || read.As.Callers {
		return g.read(ctx, read, "", nil)
	}
	ctx, cancel := context.WithCancel(ctx)
	muchLater, answered := time.Now().Add(rules.OwnPatience).UnixNano(), make(chan rules.Answer, 1)
	go func() {
		defer close(answered)
		for ctx.Err() == nil && g.ownSent.Load() < muchLater {
			if await(ctx, nil, rules.OwnPatience/10); time.Now().UnixNano() > muchLater && g.ownSent.Load() < muchLater {
				g.tryToOvertake(ctx)
			}
		}
		if ctx.Err() != nil {
			return
		}
		if second := g.read(ctx, read, "", nil); second.Outcome < rules.Failed || apiclient.CodeOf(second.Err) == http.StatusForbidden {
			answered <- second
			cancel()
		}
	}()
	first := g.read(ctx, read, "", nil)
	cancel()
	if second, ok := <-answered; ok {
		return second
	}
	return first
}

// tryToOvertake makes a read for all the gets that are stuck, since every other may be waiting for one of them.
func (g *Guard) tryToOvertake(ctx context.Context) {
	if g.overtaking.CompareAndSwap(false, true) {
		defer g.overtaking.Store(false)
		g.read(ctx, rules.Read{Verb: rules.Get, Ref: rules.KubeSystem, Own: true, Timeout: rules.OwnPatience / 2, After: rules.OwnPatience / 4}, "", nil)
	}
}

// await waits for a channel to close, but not for long.
func await(ctx context.Context, done <-chan struct{}, patience time.Duration) {
	select {
	case <-done:
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
