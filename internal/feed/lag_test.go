package feed

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

func (w *world) reportedLag() time.Duration { return w.pool.Status()[0].Lag[pods.GroupResource()] }

func TestLagIsReportedForAsLongAsItLasts(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.a.hold()
		r.expect(liveBound, w.touch("n"))
		time.Sleep(time.Minute)
		if lag := w.reportedLag(); lag < 50*time.Second || w.moved(Lagging) != 1 {
			w.Errorf("a minute on, the lag is %s after %d moves", lag, w.moved(Lagging))
		}
		w.a.heal()
		time.Sleep(15 * time.Second)
		if lag := w.reportedLag(); lag != 0 {
			w.Errorf("the lag is still %s", lag)
		}
	})
}

func TestACacheThatKeepsMovingButStaysBehindIsLeft(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.a.hold()
		var changes []change
		for range 100 {
			changes = append(changes, w.touch("n")...)
		}
		for range 50 {
			time.Sleep(liveBound / 50)
			w.edit(func() { w.a.held++ })
		}
		r.expect(time.Millisecond, changes)
	})
}

func TestAMomentOfLagMovesNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		for range 40 {
			w.a.hold()
			changes := w.touch("n")
			w.tracker.Saw(pods.GroupResource(), changes[0].revision)
			time.Sleep(lagGrace * 7 / 10)
			w.a.heal()
			r.expect(time.Millisecond, changes)
		}
		if opened := w.count(streams); opened != 1 {
			w.Errorf("the feed opened %d streams", opened)
		}
	})
}

func TestARefusedProbeIsNoSignOfLag(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusForbidden, http.StatusInternalServerError} {
		eachWorld(t, func(w *world) {
			r := w.watch("n")
			w.a.answer(code, lists)
			w.tracker.Saw(pods.GroupResource(), w.touch("other")[0].revision)
			time.Sleep(time.Minute)
			r.expect(time.Second, w.touch("n"))
			if opened := w.count(streams); opened != 1 {
				w.Errorf("after %d the feed opened %d streams", code, opened)
			}
		})
	}
}

func TestProbingGoesOnAfterAPeerRefusedWhileStarting(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		eachWorld(t, func(w *world) {
			r := w.watch("")
			w.b.answer(code, anything)
			time.Sleep(liveBound)
			w.b.heal()
			w.a.hold()
			r.expect(liveBound, w.touch("n"))
		})
	}
}

func TestAFeedWhoseCredentialHasExpiredEnds(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.a.answer(http.StatusUnauthorized, anything)
		w.b.answer(http.StatusUnauthorized, anything)
		if err := r.end(liveBound); !errors.Is(err, io.EOF) {
			w.Errorf("got %v, want a clean end", err)
		}
	})
}

func TestAFeedThatIsKnownToBeBehindEverywhereExpires(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.a.hold()
		w.b.hold()
		w.tracker.Saw(pods.GroupResource(), w.touch("n")[0].revision)
		if err := r.end(liveBound + time.Second); !apiclient.Expired(err) {
			w.Errorf("got %v, want 410", err)
		}
	})
}

func TestLagShowsBesideAPeerThatHasLostItsHistory(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		w.a.hold()
		w.touch("n")
		w.b.restart()
		if err := r.end(liveBound); !apiclient.Expired(err) {
			w.Errorf("got %v, want 410", err)
		}
	})
}

func TestAPeerThatFailsItsVetProvesNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		var first *upstream.Link
		w.watchSpec(Spec{Scope: upstream.Scope{Resource: pods}, Credential: identity.Own(), Vet: func(_ context.Context, link *upstream.Link) error {
			if first == nil {
				first = link
			}
			return map[bool]error{true: errors.New("poisoned")}[link != first]
		}})
		w.a.hold()
		w.touch("n")
		time.Sleep(time.Minute)
		if w.reportedLag() != 0 || w.tracker.Len() != 1 {
			w.Errorf("the lag is %s with %d feeds", w.reportedLag(), w.tracker.Len())
		}
	})
}

func TestLagIsFoundWithoutTheRightToWatchAllNamespaces(t *testing.T) {
	eachWorld(t, func(w *world) {
		wide := func(r *http.Request) bool { return !strings.Contains(r.URL.Path, "/namespaces/") }
		w.a.answer(http.StatusForbidden, wide)
		w.b.answer(http.StatusForbidden, wide)
		w.watch("other")
		r := w.watch("n")
		w.a.hold()
		r.expect(liveBound, w.touch("n"))
	})
}

func TestProbesDoNotGrowWithTheNumberOfIdleFeeds(t *testing.T) {
	for _, progress := range []bool{false, true} {
		eachWorld(t, func(w *world) {
			const feeds, rounds = 200, 30
			for i := range feeds {
				w.watch(strconv.Itoa(i))
			}
			time.Sleep(liveBound) // The twin opens.
			before := w.count(requests)
			for range rounds {
				if w.elsewhere(); progress {
					w.edit(func() { w.a.progress, w.b.progress = w.revision-1, w.revision })
				}
				time.Sleep(ProbeInterval)
			}
			if probes := w.count(requests) - before; probes > 5*rounds || w.count(streams) != feeds {
				w.Errorf("%d rounds took %d probes and %d streams (progress: %t)", rounds, probes, w.count(streams), progress)
			}
		})
	}
}

func TestASilentStreamIsLeftWheneverItsEventComes(t *testing.T) {
	for idle := time.Duration(0); idle < 150*time.Second; idle += 31 * time.Second {
		eachWorld(t, func(w *world) {
			r := w.watch("n")
			w.a.mute()
			w.touch("other")
			time.Sleep(idle)
			r.expect(silentBound, w.touch("n"))
			if w.moved(Silent) != 1 || w.reportedLag() != 0 {
				w.Errorf("after %s: %d moves and a lag of %s", idle, w.moved(Silent), w.reportedLag())
			}
		})
	}
}

func TestASideWatchDoesNotSkipTheRestOfARevision(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		first := w.write(watch.Deleted, "n", "first")
		r.expect(time.Second, first)
		w.a.mute()
		second := change{watch.Deleted, "n", "second", first[0].revision}
		w.edit(func() { w.history = append(w.history, second) })
		r.expect(silentBound, []change{second})
	})
}

func TestStorageThatTrailsEverywhereLosesAndRepeatsNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.watch("n")
		for i := range 30 {
			w.a.hold()
			w.b.hold()
			changes := w.touch("n")
			w.tracker.Saw(pods.GroupResource(), changes[0].revision)
			if i%7 == 0 {
				w.a.cut()
			}
			time.Sleep(lagGrace * 12 / 10)
			w.a.heal()
			w.b.heal()
			r.expect(time.Second, changes)
		}
	})
}

func TestAThrottledCredentialLeavesNoOtherFeedUnprobed(t *testing.T) {
	eachWorld(t, func(w *world) {
		for range 20 {
			w.watch("n")
		}
		resolver := identity.NewResolver(identity.Options{})
		r := w.watchSpec(Spec{Scope: upstream.Scope{Resource: pods, Namespace: "n"}, Credential: resolver.ResolveToken("caller").Credential})
		for _, a := range []*apiserver{w.a, w.b} {
			a.answer(http.StatusTooManyRequests, func(r *http.Request) bool { return r.Header.Get("Authorization") == "" })
		}
		time.Sleep(ProbeInterval)
		w.a.hold()
		r.expect(liveBound, w.touch("n"))
	})
}
