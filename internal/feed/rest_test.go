package feed

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// What the manual gives for an apiserver that lags as a whole.
const twinBound, sampleBound = 2 * time.Second, 5 * time.Second

// idleOperator watches pods and so many other resources on a, in a store that moves, until they rest. Behind the
// balancer the twins are on a too, which is the hard case.
func (w *world) idleOperator(others int, progress bool) *watcher {
	w.Helper()
	r := w.watch("n")
	for i := range others {
		w.watchSpec(Spec{Scope: upstream.Scope{Resource: schema.GroupVersionResource{Version: "v1", Resource: fmt.Sprint("others", i)}}, Credential: identity.Own()})
	}
	go func() {
		for step := 1; sleep(w.Context(), time.Second); step++ {
			if w.elsewhere(); progress && step%5 == 0 {
				w.edit(func() {
					for _, cache := range w.caches() {
						cache.progress = w.revision
					}
				})
			}
		}
	}()
	w.pinned.Store(true)
	defer w.pinned.Store(false)
	time.Sleep(3 * ProbeInterval)
	return r
}

func (w *world) caches() []*apiserver { return []*apiserver{w.a, w.a.others, w.b, w.b.others} }

// rate returns the requests a second over a while.
func (w *world) rate(over time.Duration) float64 {
	before := w.count(requests)
	time.Sleep(over)
	return float64(w.count(requests)-before) / over.Seconds()
}

func (w *world) bound(named, shared time.Duration) time.Duration {
	if w.pool.Shared() {
		return shared
	}
	return named
}

func TestQuietResourcesRest(t *testing.T) {
	for _, test := range []struct {
		rest        time.Duration
		progress    bool
		least, most float64
	}{{ProbeInterval, true, 12, 50}, {MaxRest, true, 0, 2}, {MaxRest, false, 0, 3}} {
		eachWorld(t, func(w *world) {
			w.tracker.Rest = test.rest
			w.idleOperator(60, test.progress)
			time.Sleep(MaxRest)
			if rate := w.rate(2 * MaxRest); rate < test.least || rate > test.most || w.moved(Lagging, Silent, Ended, Broken) > 0 {
				w.Errorf("%+v: %.1f requests a second, and the moves %v", test, rate, w.moves)
			}
		})
	}
}

func TestARestingResourceLeavesAnApiserverThatLags(t *testing.T) {
	for _, old := range []bool{false, true} {
		for phase := time.Duration(0); phase < ProbeInterval; phase += 700 * time.Millisecond {
			eachWorld(t, func(w *world) {
				w.edit(func() {
					for _, cache := range w.caches() {
						cache.old = old
					}
				})
				r := w.idleOperator(10, false)
				time.Sleep(ProbeInterval + phase)
				w.a.hold()
				w.a.others.hold()
				if old { // No sample can pass, so nothing rests.
					r.expect(w.bound(twinBound+lagGrace, liveBound), w.touch("n"))
				} else {
					r.expect(w.bound(twinBound+lagGrace, sampleBound+lagGrace), w.touch("n"))
				}
			})
		}
	}
}

func TestAResourceThatAloneStallsUnderItsFeedAndItsTwinIsFound(t *testing.T) {
	for rest, bound := range map[time.Duration]time.Duration{MaxRest: silentBound, ProbeInterval: liveBound} {
		for idle := time.Duration(0); idle < MaxRest; idle += 27 * time.Second {
			eachWorld(t, func(w *world) {
				w.tracker.Rest = rest
				r := w.idleOperator(40, idle/time.Second%2 == 0)
				time.Sleep(idle)
				w.a.hold()
				r.expect(w.bound(twinBound+lagGrace, bound), w.touch("n"))
			})
		}
	}
}

func TestASilentStreamOfARestingResourceIsLeft(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.idleOperator(40, true)
		w.a.mute()
		r.expect(silentBound, w.touch("n"))
	})
}

func TestRestingFeedsOutliveARollingRestart(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.idleOperator(40, false)
		w.b.restart()
		time.Sleep(15 * time.Second)
		w.a.restart()
		r.expect(liveBound, w.touch("n"))
		if time.Sleep(liveBound); w.tracker.Len() != 41 {
			w.Errorf("%d of 41 feeds are left", w.tracker.Len())
		}
	})
}

func TestAResourceWithoutATwinKeepsItsRounds(t *testing.T) {
	eachWorld(t, func(w *world) {
		for _, a := range []*apiserver{w.a, w.b} {
			a.answer(http.StatusTooManyRequests, func(r *http.Request) bool {
				return !lists(r) && r.Header.Get("Accept") != "" && !r.URL.Query().Has("timeoutSeconds")
			})
		}
		r := w.idleOperator(40, true)
		w.a.hold()
		r.expect(liveBound, w.touch("n"))
	})
}

func TestABusyResourceHasRoundsAndNoTwin(t *testing.T) {
	eachWorld(t, func(w *world) {
		r := w.idleOperator(10, true)
		for range 3 * busyBurst {
			r.expect(time.Millisecond, w.touch("n"))
			time.Sleep(time.Second / (4 * busyPerSecond))
		}
		for _, g := range w.tracker.allGroups() {
			if busy := g.resource == pods.GroupResource(); g.covered.Load() == busy {
				w.Errorf("%s is covered: %t", g.resource, busy)
			}
		}
		w.a.hold()
		r.expect(liveBound, w.touch("n"))
	})
}

func TestEventsThatNoFeedSelectsCostNoMoreThanRounds(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.watch("n")
		w.watch("m") // The twin of two namespaces watches all.
		time.Sleep(liveBound)
		go func() {
			for sleep(w.Context(), time.Second/2) {
				w.touch("other")
			}
		}()
		if rate := w.rate(time.Minute); rate > 3 || w.count(twins) != 1 || w.count(streams) != 2 {
			w.Errorf("%.1f requests a second, %d twins and %d streams", rate, w.count(twins), w.count(streams))
		}
	})
}

func TestWhatATwinReadsIsNotCountedAsAWatchersMemory(t *testing.T) {
	eachWorld(t, func(w *world) {
		request := httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/", http.NoBody)
		claim := limits.New(slog.New(slog.DiscardHandler)).Claim(httptest.NewRecorder(), request, &limits.Conn{}, limits.Stream)
		w.must(claim.Enter("user"))
		defer claim.Release()
		for _, namespace := range []string{"n", "m"} { // The twin of two namespaces watches all.
			spec := Spec{Scope: upstream.Scope{Resource: pods, Namespace: namespace}, Credential: identity.Own()}
			f, err := w.tracker.Open(claim.Meter(w.Context(), 1<<20), spec, 10)
			w.must(err)
			defer f.Close()
		}
		for range 100 {
			time.Sleep(time.Second)
			w.write(watch.Modified, "other", strings.Repeat("x", 1000))
		}
		if w.count(twins) != 1 || claim.Answer() > 0 {
			w.Errorf("with %d twins, the watcher is held to %d bytes", w.count(twins), claim.Answer())
		}
	})
}

func TestAnUnreadFeedCostsNothingAndIsLiveOnceItIsRead(t *testing.T) {
	eachWorld(t, func(w *world) {
		var read atomic.Bool
		r := w.watchSpec(Spec{Scope: upstream.Scope{Resource: pods}, Credential: identity.Own(), Unread: func() bool { return !read.Load() }})
		w.a.hold()
		changes := w.touch("n")
		if rate := w.rate(3 * MaxRest); rate > 0 {
			w.Errorf("%f requests a second", rate)
		}
		read.Store(true)
		r.expect(liveBound, changes)
	})
}
