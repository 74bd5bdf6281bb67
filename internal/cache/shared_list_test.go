package cache

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

func TestIdenticalListsShareOnlyRequestsSentAfterTheyArrived(t *testing.T) {
	const callers = 50
	for name, c := range map[string]struct {
		size, code int
		allowed    bool
		shares     bool
	}{
		"allowed":      {size: 3 * sharedStep / 2, code: http.StatusOK, allowed: true, shares: true},
		"not allowed":  {size: 10, code: http.StatusOK},
		"refused":      {size: 10, code: http.StatusForbidden, allowed: true},
		"out of bound": {size: 2 << 20, code: http.StatusOK, allowed: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var sent atomic.Int32
				body := strings.Repeat("x", c.size)
				fetch := func(context.Context) (*upstream.Response, error) {
					sent.Add(1)
					defer time.Sleep(100 * time.Millisecond)
					return &upstream.Response{Response: &http.Response{StatusCode: c.code, Body: io.NopCloser(strings.NewReader(body))}, Sent: time.Now()}, nil
				}
				var crowd sync.WaitGroup
				for range callers {
					crowd.Go(func() {
						arrived := time.Now()
						answer, _, _ := r.Share(t.Context(), "list", func() bool { return c.allowed }, fetch)
						if answer == nil {
							answer, _ = fetch(t.Context())
						}
						defer answer.Body.Close()
						if got, err := io.ReadAll(answer.Body); err != nil || string(got) != body || answer.Sent.Before(arrived) {
							t.Errorf("%d bytes, sent %s after arrival: %v", len(got), answer.Sent.Sub(arrived), err)
						}
					})
					time.Sleep(3 * time.Millisecond)
				}
				crowd.Wait()
				if want := map[bool]int32{true: 3, false: callers}[c.shares]; sent.Load() != want {
					t.Errorf("%d requests were sent, not %d", sent.Load(), want)
				}
				equal(t, 0, r.Status().Memory)
				equal(t, false, r.sharing.Busy("list"))
			}, func(config *Config) { config.Memory = 1 << 20 })
		})
	}
}
