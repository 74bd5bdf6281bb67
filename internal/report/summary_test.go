package report

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/test/bubble"
)

func TestWhatPawlSaysOfACommand(t *testing.T) {
	for name, test := range map[string]struct {
		play           func(*Reporter)
		running, after string
	}{
		"it goes round pawl": {func(*Reporter) {}, "no request of the command", ""},
		"nothing happens":    {func(r *Reporter) { r.Read(&Outcome{}) }, "", ""},
		"a fault is only observed": {func(r *Reporter) {
			r.Read(&Outcome{})
			r.writes[session.DeposedWrite][session.Observed].Add(1)
		}, "", ""},
		"faults are prevented": {func(r *Reporter) {
			r.Read(&Outcome{})
			r.writes[session.DeposedWrite][session.Prevented].Add(2)
			r.moves["lagging"], r.moves["ended"] = 3, 5
		}, "", "stalledWatchesMoved=3 deposedWritesRefused=2\n"},
	} {
		bubble.Test(t, func(t *testing.T) {
			var log strings.Builder
			expect := func(want string) {
				t.Helper()
				if synctest.Wait(); (want == "") != (log.Len() == 0) || !strings.Contains(log.String(), want) {
					t.Errorf("%s: got %q, want %q", name, &log, want)
				}
				log.Reset()
			}
			r := New(slog.New(slog.NewTextHandler(&log, nil)))
			ctx, end := context.WithCancel(t.Context())
			go r.FollowCommand(ctx)
			test.play(r)
			time.Sleep(time.Minute)
			expect(test.running)
			end()
			expect(test.after)
		})
	}
}
