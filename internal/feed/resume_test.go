package feed

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// restartSpacing is the time that docs/watches.md asks for between two restarts.
const restartSpacing = 15 * time.Second

func TestARequestKeepsSelectorsAndSetsWhereTheWatchStarts(t *testing.T) {
	query, _ := url.ParseQuery("labelSelector=a&resourceVersion=0&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&limit=5&timeoutSeconds=60")
	spec := Spec{Scope: upstream.Scope{Resource: pods, Namespace: "n", Name: "p"}, Query: query}
	const want = "/api/v1/namespaces/n/pods?allowWatchBookmarks=true&fieldSelector=metadata.name%3Dp&labelSelector=a&resourceVersion=7&timeoutSeconds=2&watch=true"
	if got := spec.Request(7, 1100*time.Millisecond).URL.String(); got != want || query.Get("limit") != "5" {
		t.Errorf("got %s and the spec's query is %v, want %s", got, query, want)
	}
}

func TestOpenPassesOnARefusal(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.a.answer(http.StatusForbidden, anything)
		_, err := w.tracker.Open(w.Context(), Spec{Scope: upstream.Scope{Resource: pods}, Credential: identity.Own()}, 10)
		var refused *Refusal
		if !errors.As(err, &refused) || refused.StatusCode != http.StatusForbidden || w.tracker.Len() != 0 {
			w.Fatalf("got %v and %d feeds, want the 403 and none", err, w.tracker.Len())
		}
		w.must(refused.Body.Close())
	})
}

func TestAFeedEndsCleanlyWhenNoUpstreamTakesIt(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		eachWorld(t, func(w *world) {
			r := w.watch("n")
			w.a.answer(code, anything)
			w.b.answer(code, anything)
			w.a.cut()
			if err := r.end(liveBound); !errors.Is(err, io.EOF) || w.count(requests) > 100 || w.tracker.Len() != 0 {
				w.Errorf("after %d: got %v, %d requests and %d feeds", code, err, w.count(requests), w.tracker.Len())
			}
		})
	}
}

func TestAFeedPassesOverAnApiserverThatIsStarting(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.b.answer(http.StatusForbidden, anything)
		for range 3 {
			w.a.cut()
			r.expect(time.Second, w.touch("n"))
		}
	})
}

func TestARestartAtTheLastEventIsAGapOnlyAfterADeletion(t *testing.T) {
	for _, last := range []watch.EventType{watch.Modified, watch.Deleted} {
		eachWorld(t, func(w *world) {
			r := w.watch("n")
			r.expect(time.Second, w.write(last, "n", "pod"))
			w.b.restart()
			w.a.restart()
			if last == watch.Modified {
				r.expect(time.Second, w.touch("n"))
			} else if err := r.end(time.Second); !apiclient.Expired(err) {
				w.Errorf("got %v, want 410: more deletions could share the revision", err)
			}
		})
	}
}

func TestQuietFeedsOutliveARollingRestart(t *testing.T) {
	eachWorld(t, func(w *world) {
		var readers []*watcher
		for range 300 {
			readers = append(readers, w.watch("n"))
		}
		for _, server := range []*apiserver{w.b, w.a, w.b} {
			w.elsewhere()
			server.restart()
			time.Sleep(restartSpacing)
		}
		changes := w.touch("n")
		for _, r := range readers {
			r.expect(time.Second, changes)
		}
	})
}

func TestAPositionThatNothingVouchesForExpires(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.edit(func() { w.a.old, w.b.old = true, true })
		r := w.watch("n")
		w.elsewhere()
		w.b.restart()
		time.Sleep(time.Minute)
		if moves := w.moved(Lagging, Silent, Ended); moves > 0 {
			w.Errorf("the feed moved %d times while its stream was good", moves)
		}
		w.a.restart()
		if err := r.end(time.Second); !apiclient.Expired(err) {
			w.Errorf("got %v, want 410", err)
		}
	})
}

func TestALateProgressNotificationVouchesForAPositionOnAnOldApiserver(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.edit(func() { w.a.old, w.b.old = true, true })
		r := w.watch("n")
		w.elsewhere()
		w.b.restart()
		time.Sleep(40 * time.Second)
		w.elsewhere()
		w.edit(func() { w.a.progress, w.b.progress = w.revision, w.revision })
		time.Sleep(restartSpacing)
		w.elsewhere()
		w.a.restart()
		r.expect(time.Second, w.touch("n"))
	})
}

func TestRandomFaultsOnOneApiserverAtATime(t *testing.T) {
	for seed := range uint64(6) {
		eachWorld(t, func(w *world) {
			w.Log("seed", seed)
			random := rand.New(rand.NewPCG(seed, 0))
			wide, narrow := w.watch(""), w.watch("n")
			for range 8 {
				time.Sleep(time.Duration(random.Int64N(int64(5 * time.Second))))
				w.elsewhere()
				faulty, bound := []*apiserver{w.a, w.b}[random.IntN(2)], liveBound
				fault := random.IntN(4)
				[]func(){faulty.mute, faulty.hold, faulty.cut, faulty.restart}[fault]()
				if fault == 0 {
					bound = silentBound
				}
				synctest.Wait()
				foreign, deletions := w.touch("other"), w.write(watch.Deleted, "n", "a", "b", "c"[:random.IntN(2)])
				deadline := time.Now().Add(bound)
				wide.expect(bound, append(foreign, deletions...))
				narrow.expect(time.Until(deadline)+time.Millisecond, deletions)
				faulty.heal()
				time.Sleep(restartSpacing)
			}
		})
	}
}
