package guard

import (
	"errors"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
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
