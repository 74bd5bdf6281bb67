package share

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/test/bubble"
)

func TestNobodyIsServedByWorkThatBeganBeforeTheyAsked(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		type batch struct {
			askers int
			begun  time.Time
		}
		var queues Queues[string, batch]
		var sizes []int
		var askers sync.WaitGroup
		for range 9 {
			askers.Go(func() {
				asked := time.Now()
				turn, first := queues.Join("pods", func(b *batch) { b.askers++ })
				if first {
					_ = turn.Run(t.Context(), func() error {
						turn.Value.begun, sizes = time.Now(), append(sizes, turn.Value.askers)
						time.Sleep(45 * time.Millisecond)
						return nil
					})
				}
				if err := turn.Wait(t.Context()); err != nil || turn.Value.begun.Before(asked) {
					t.Errorf("asked at %s, and got %v from work begun at %s", asked, err, turn.Value.begun)
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		askers.Wait()
		if !slices.Equal(sizes, []int{1, 4, 4}) || queues.Busy("pods") {
			t.Errorf("the turns served %v, and the key is busy: %t", sizes, queues.Busy("pods"))
		}
	})
}

func TestWhenATurnBegins(t *testing.T) {
	for name, c := range map[string]struct {
		key                      string
		patience, givesWay, want time.Duration
	}{
		"after the one before":   {"pods", 0, time.Minute, time.Minute},
		"when that gives way":    {"pods", 0, time.Second, time.Second},
		"when its patience ends": {"pods", 2 * time.Second, time.Minute, 2 * time.Second},
		"at once for its own":    {"nodes", 0, time.Minute, 0},
	} {
		bubble.Test(t, func(t *testing.T) {
			queues, failure, asked := Queues[string, struct{}]{Patience: c.patience}, errors.New("failed"), time.Now()
			slow, _ := queues.Join("pods", nil)
			go slow.Run(t.Context(), func() error { //nolint:errcheck // Wait returns it.
				time.Sleep(c.givesWay)
				slow.GiveWay()
				time.Sleep(time.Minute - c.givesWay)
				return failure
			})
			synctest.Wait()
			next, _ := queues.Join(c.key, nil)
			if err := next.Run(t.Context(), func() error { return nil }); err != nil || time.Since(asked) != c.want {
				t.Errorf("%s: got %v after %s", name, err, time.Since(asked))
			}
			if err := slow.Wait(context.Background()); !errors.Is(err, failure) || queues.Busy("pods") {
				t.Errorf("%s: the first turn ended with %v, and the key is busy: %t", name, err, queues.Busy("pods"))
			}
		})
	}
}
