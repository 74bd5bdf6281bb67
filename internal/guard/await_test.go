package guard

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/bubble"
)

func TestPatienceCountsFromTheAskingOrTheLatestAnswer(t *testing.T) {
	const patience = rules.OwnPatience
	for name, test := range map[string]struct {
		// All count from when the check was asked for. Zero is never.
		waitFrom, answered, passes time.Duration
		want                       time.Duration
		wantErr                    error
	}{
		"no answer":                     {want: patience, wantErr: errUnanswered},
		"after another check's wait":    {waitFrom: 2 * patience, want: 2 * patience, wantErr: errUnanswered},
		"an early answer and no more":   {answered: patience / 10, want: patience + patience/10, wantErr: errUnanswered},
		"a slow check, with answers":    {answered: patience * 3 / 4, passes: patience * 3 / 2, want: patience * 3 / 2},
		"passed during the other check": {waitFrom: 2 * patience, passes: patience / 2, want: 2 * patience},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				g, c := &Guard{}, check{asked: time.Now()}
				c.turn, _ = g.queues.Join(c.task, nil)
				if test.answered > 0 {
					time.AfterFunc(test.answered, func() { g.answered.Store(time.Now().UnixNano()) })
				}
				if test.passes > 0 {
					time.AfterFunc(test.passes, func() { _ = c.turn.Run(t.Context(), func() error { return nil }) })
				}
				time.Sleep(test.waitFrom)
				if err := g.awaitWhileAnswered(t.Context(), c); !errors.Is(err, test.wantErr) || time.Since(c.asked) != test.want {
					t.Errorf("got %v after %s, want %v after %s", err, time.Since(c.asked), test.wantErr, test.want)
				}
			})
		})
	}
}

func TestAFenceEndsTheWaitForACheckThatIsLeftInAQueue(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	restore := r.snapshot()
	r.write(nodes, "a")
	queued := make(chan struct{})
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if strings.HasSuffix(request.URL.Path, "/kube-system") {
				r.change(func() { r.fault = nil })
				close(queued)
				<-request.Context().Done()
			}
			return false
		}
	})
	// A read over one link is not hedged.
	over, err := r.config.Pool.All()[0].Link(t.Context(), r.client(identity.Own()).Request(nil, ""))
	must(t, err)
	stuck := r.ask(rules.Task{Kind: rules.Awaited, Domain: ledger.CoreDomain, At: rules.Target{Link: wrap(over)}}, rules.Why{})
	<-queued
	if await(t.Context(), stuck.Done(), rules.OwnPatience/4); closed(stuck.Done()) {
		t.Fatal("the check ended with neither an answer nor a fence")
	}
	restore(0)
	r.checkOnce()
	r.wantIncidents("core ObjectWentBack")
	if err := stuck.Wait(t.Context()); err != nil {
		t.Errorf("the check ran until %v", err)
	}
}
