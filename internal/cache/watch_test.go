package cache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// watcher records a watch's events as "TYPE name revision note".
type watcher struct {
	*Watch
	t       testing.TB
	stalled chan struct{} // if not nil, Send waits for it
	refusal error         // if not nil, Send fails
	ended   chan error

	mu              sync.Mutex
	unsent, flushed []string
	flushes         int
}

func (r *rig) watch(uri string, adjust ...func(*watcher)) *watcher {
	r.t.Helper()
	req, col := r.find(uri)
	w := &watcher{Watch: col.Watch(r.t.Context(), req, quorum()), t: r.t, ended: make(chan error, 1)}
	if w.Watch == nil {
		r.t.Fatalf("the cache declined %s", uri)
	}
	for _, change := range adjust {
		change(w)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Minute)
	go func() {
		defer cancel()
		defer w.Close()
		w.ended <- w.Run(ctx, w)
	}()
	return w
}

func (w *watcher) Send(event wire.Event) error {
	if w.stalled != nil {
		<-w.stalled
	}
	if w.refusal != nil {
		return w.refusal
	}
	_, meta, err := wire.Inspect(w.request.Encoding(), event.Object)
	if err != nil || meta != event.Meta {
		return fmt.Errorf("the object says %+v and the event %+v: %w", meta, event.Meta, err)
	}
	text := fmt.Sprint(event.Type, " ", meta.Name, " ", meta.ResourceVersion)
	if strings.Contains(string(event.Object), "marked") || meta.InitialEventsEnd {
		text += " marked"
	}
	w.unsent = append(w.unsent, text)
	return nil
}

func (w *watcher) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushed, w.unsent, w.flushes = append(w.flushed, w.unsent...), nil, w.flushes+1
	return nil
}

// events returns what has been flushed since the last call.
func (w *watcher) events() []string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.flushed
	w.flushed = nil
	return events
}

func (w *watcher) endsWith(want error) {
	w.t.Helper()
	if err := <-w.ended; !errors.Is(err, want) {
		w.t.Fatalf("the watch ended with %v, not %v", err, want)
	}
}

func TestObjectsEnterAndLeaveASelector(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.put("n/a", "", "app=web")
		w := r.watch("pods?watch=1&labelSelector=app%3Dweb")
		r.put("n/b", "")
		r.put("n/b", "marked", "app=web")
		r.put("n/b", "", "app=db")
		r.put("n/a", "", "app=web")
		r.remove("n/b", true)
		r.remove("n/a", true)
		equal(t, []string{"ADDED a 2", "ADDED b 4 marked", "DELETED b 5 marked", "MODIFIED a 6", "DELETED a 8"}, w.events())
	})
}

func TestStreamingListAndBookmarks(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(1)
		w := r.watch("pods?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&fieldSelector=metadata.name%3Dp00000")
		plain := r.watch("pods?watch=1&resourceVersion=2")
		equal(t, []string{"ADDED p00000 2", "BOOKMARK  2 marked"}, w.events())
		r.put("n/other", "")
		time.Sleep(bookmarkInterval)
		equal(t, []string{"BOOKMARK  3"}, w.events())
		equal(t, []string{"ADDED other 3"}, plain.events())
	})
}

func TestWatchResumesOnlyFromHeldHistory(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(2)
		r.put("n/a", "")
		r.put("n/b", "")
		equal(t, []string{"ADDED b 5"}, r.watch("pods?watch=1&resourceVersion=4").events())
		req, col := r.find("pods?watch=1&resourceVersion=2")
		equal(t, true, col.Watch(t.Context(), req, Need{}) == nil)
	})
}

func TestStalledWatcherSlowsNobodyAndCanResume(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(0)
		fast := r.watch("pods?watch=1&resourceVersion=1")
		stalled := r.watch("pods?watch=1&resourceVersion=1", func(w *watcher) { w.stalled = make(chan struct{}) })
		for range 100 {
			r.put("n/big", strings.Repeat("x", 10<<10))
			equal(t, 1, len(fast.events()))
		}
		equal(t, true, r.Status().Memory < 1<<20)
		close(stalled.stalled)
		stalled.endsWith(ErrUnserved)
		equal(t, []string{"ADDED big " + stalled.Reached().String()}, stalled.events())
	}, func(config *Config) { config.Memory = 1 << 20 })
}

func TestCrowdOfWatchersGetsEventsInBatches(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(0)
		var crowd []*watcher
		for range 200 {
			crowd = append(crowd, r.watch("pods?watch=1&resourceVersion=1"))
		}
		for range 100 {
			r.put("n/a", "")
			time.Sleep(time.Millisecond)
		}
		time.Sleep(maxPause)
		for _, w := range crowd {
			equal(t, 100, len(w.events()))
			equal(t, true, w.flushes < 10)
		}
	})
}

func TestNewEpochExpiresWatchers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(1)
		w := r.watch("pods?watch=1")
		r.Reset(func(resource schema.GroupResource) bool { return resource != pods })
		equal(t, 1, len(r.Status().Collections))
		r.Reset(func(resource schema.GroupResource) bool { return resource == pods })
		w.endsWith(ErrExpired)
		equal(t, 0, r.Status().Memory)
		r.isCurrent()
	})
}

func TestWatchThatBreaksAmongItsOpeningEventsExpires(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.warm(2)
		r.watch("pods?watch=1", func(w *watcher) { w.refusal = context.DeadlineExceeded }).endsWith(ErrExpired)
	})
}
