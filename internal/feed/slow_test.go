package feed

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// On a distant or a starved control plane, each new connection takes long to make and to check for a rollback.

// watchSlowly opens a feed, after which new connections take that long. A check goes on when its caller gives up.
func (w *world) watchSlowly(dial, check time.Duration) *watcher {
	var mu sync.Mutex
	checked := map[*upstream.Link]time.Time{}
	r := w.watchSpec(Spec{Scope: upstream.Scope{Resource: pods}, Credential: identity.Own(), Vet: func(ctx context.Context, link *upstream.Link) error {
		mu.Lock()
		if _, begun := checked[link]; !begun {
			checked[link] = time.Now().Add(check * time.Duration(min(len(checked), 1)))
		}
		left := time.Until(checked[link])
		mu.Unlock()
		if left > 0 && !sleep(ctx, left) {
			return errors.New("the check got no answer")
		}
		return nil
	}})
	w.dialTime.Store(int64(dial))
	return r
}

func TestALaggingApiserverIsLeftOverSlowConnections(t *testing.T) {
	for name, slow := range map[string]struct{ dial, check time.Duration }{
		"dial": {2 * time.Second, 0}, "check": {0, 3500 * time.Millisecond}, "both": {1200 * time.Millisecond, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				r := w.watchSlowly(slow.dial, slow.check)
				w.a.hold()
				r.expect(liveBound, w.touch("n"))
			})
		})
	}
}

func TestACutStreamResumesOverSlowConnections(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watchSlowly(time.Second, 3*time.Second)
		w.edit(func() { w.a.cuts++ })
		r.expect(liveBound/2, w.touch("n"))
	})
}
