package cache

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestReadersDoNotWaitForAThrottledCredential(t *testing.T) {
	const queued = 15 * time.Second
	for name, prepare := range map[string]func(*rig){
		"a fill":            func(r *rig) { r.fill(3, 10) },
		"a reference list":  func(r *rig) { r.warm(3) },
		"a list of one pod": func(r *rig) { r.warm(2 * small) },
	} {
		for known, wait := range map[bool]time.Duration{false: stallAfter, true: 0} {
			t.Run(fmt.Sprintf("%s, known already: %t", name, known), func(t *testing.T) {
				inBubble(t, func(t *testing.T, r *rig) {
					prepare(r)
					r.stalled.Store(known)
					r.do(func() { r.slow = func(string) time.Duration { return queued } })
					begun := time.Now()
					for range 10 {
						r.declines("pods", quorum())
					}
					equal(t, wait, time.Since(begun))

					r.stalled.Store(false)
					r.do(func() { r.slow = nil })
					time.Sleep(queued)
					r.isCurrent()
				})
			})
		}
	}
}

func TestReadersWaitForAListThatIsSlowForItsSize(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.fill(3, 10)
		r.do(func() {
			r.slow = func(query string) time.Duration { return map[string]time.Duration{"": 3 * time.Second}[query] }
		})
		r.isCurrent()
	})
}

func TestReadersGiveUpOnAListThatIsLeftInAQueue(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const queued = 15 * time.Second
		r.fill(3, 10)
		r.do(func() {
			r.slow = func(query string) time.Duration { return map[string]time.Duration{"": queued}[query] }
		})
		begun := time.Now()
		for range 3 {
			r.declines("pods", quorum())
		}
		equal(t, longestExcused, time.Since(begun))
		time.Sleep(queued)
		r.do(func() { r.slow = nil })
		r.isCurrent()
	})
}

func TestAListThatTrailsTheFeedEndsNothing(t *testing.T) {
	for _, pods := range []int{3, 2 * small} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.warm(pods)
			_, before := r.find("pods")
			watcher := r.watch("pods?watch=1&resourceVersion=" + before.position().revision.String())
			late := r.storage.list(wire.JSON, nil)
			r.do(func() { r.late = late })
			r.put("n/new", "")
			synctest.Wait()

			begun := time.Now()
			r.declines("pods", quorum())
			equal(t, true, time.Since(begun) < feedWait)
			time.Sleep(2 * time.Second)
			r.do(func() { r.late = nil })
			time.Sleep(lateFor)

			r.isCurrent()
			_, after := r.find("pods")
			equal(t, true, before == after)
			equal(t, 1, len(watcher.events()))
		})
	}
}

func TestWritesThatOvertakeARestoreDoNotPassForALateList(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.warm(2 * small)
		watcher := r.watch("pods?watch=1&resourceVersion=501")
		r.do(func() { r.revision--; delete(r.pods, "n/p00499") })
		r.declines("pods", quorum())
		r.writeElsewhere()
		time.Sleep(lateFor)
		watcher.endsWith(ErrExpired)
	})
}
