package guard

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/bubble"
	testprocess "github.com/pawl-proxy/pawl/test/process"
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

func TestPatienceIsSpentOnceUntilAReadIsAnswered(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		g := &Guard{}
		waits := func(which string, want time.Duration) {
			t.Helper()
			c := check{asked: time.Now()}
			c.turn, _ = g.queues.Join(c.task, nil)
			if err := g.awaitWhileAnswered(t.Context(), c); !errors.Is(err, errUnanswered) || time.Since(c.asked) != want {
				t.Errorf("%s got %v after %s, want no answer after %s", which, err, time.Since(c.asked), want)
			}
		}
		waits("the first check", rules.OwnPatience)
		waits("the next", 0)
		g.answered.Store(time.Now().UnixNano())
		waits("one after an answer", rules.OwnPatience)
	})
}

func TestAFenceEndsTheWaitForACheckThatIsLeftInAQueue(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	restore := r.snapshot()
	r.write(nodes, "a")
	queued := make(chan struct{})
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if strings.HasSuffix(request.URL.Path, "/kube-system") {
				r.change(func() { r.fault = nil })
				close(queued)
				<-request.Context().Done()
			}
			return false
		}
	})
	// A read over one link is not hedged.
	over := r.link()
	stuck := r.ask(rules.Task{Kind: rules.Awaited, Domain: ledger.CoreDomain, At: rules.Target{Link: wrap(over)}}, rules.Why{})
	<-queued
	if await(t.Context(), stuck.Done(), rules.OwnPatience/4); closed(stuck.Done()) {
		t.Fatal("the check ended with neither an answer nor a fence")
	}
	restore(0)
	r.checkOnce()
	r.wantIncidents("core ObjectWentBack")
	if err := stuck.Wait(t.Context()); err != nil {
		t.Errorf("the check ran until %v", err)
	}
}

// No other read is made here, as when every check waits for one test for poison.
func TestAGetThatIsLeftInAQueueIsSentAgainOnlyOnceOvertaken(t *testing.T) {
	for name, test := range map[string]struct {
		code int
		want rules.Outcome
	}{"served": {0, rules.Answered}, "refused": {http.StatusForbidden, rules.Refused}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.write(nodes, "a")
			// A read over one link is not hedged.
			over := r.link()
			var gets atomic.Int64
			var leftQueue atomic.Bool
			r.refuse(test.code)
			r.change(func() {
				afterwards := r.fault
				r.fault = func(w http.ResponseWriter, request *http.Request) bool {
					if strings.HasSuffix(request.URL.Path, "/nodes/a") {
						gets.Add(1)
					}
					if strings.HasPrefix(request.URL.Path, "/api/") && !leftQueue.Load() {
						<-request.Context().Done()
					}
					return afterwards(w, request)
				}
			})
			node := ledger.Ref{Key: ledger.Key{Resource: ledger.ResourceOf(nodes.GroupResource()), Name: "a"}, Version: "v1"}
			answer := make(chan rules.Answer, 1)
			go func() {
				get := rules.Read{Verb: rules.Get, Ref: node, At: rules.Target{Link: wrap(over)}, Timeout: 15 * time.Second}
				answer <- r.readTwiceIfOvertaken(t.Context(), get)
			}()
			if time.Sleep(2 * rules.OwnPatience); gets.Load() != 1 {
				t.Fatalf("while no read was answered, the get was sent %d times", gets.Load())
			}
			leftQueue.Store(true)
			if got := <-answer; got.Outcome != test.want || got.Exists() != (test.want == rules.Answered) || gets.Load() != 2 {
				t.Errorf("after %d tries the answer is %+v", gets.Load(), got)
			}
		})
	}
}

// refuse has every read of storage answered with a code, or with none if that is 0.
func (r *rig) refuse(code int) {
	r.change(func() {
		r.fault = func(w http.ResponseWriter, request *http.Request) bool {
			refused := code != 0 && strings.HasPrefix(request.URL.Path, "/api/")
			if refused {
				w.WriteHeader(code)
			}
			return refused
		}
	})
}

func (r *rig) checkCore() error {
	return r.ask(rules.Task{Kind: rules.Background, Domain: ledger.CoreDomain}, rules.Why{}).Wait(r.t.Context())
}

func TestAStartingApiserversRefusalPassesNoCheck(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	restore := r.snapshot()
	r.write(nodes, "a")
	r.checkOnce()
	restore(0)
	r.refuse(http.StatusForbidden)
	if r.checkCore() == nil {
		t.Error("a check passed that had read nothing")
	}
	r.refuse(0)
	must(t, r.checkCore())
	r.wantIncidents("core ObjectWentBack")
}

func TestARefusalIsBelievedOfARightThatPawlNeverHadOrOverAnOldLink(t *testing.T) {
	r := newRig(t)
	r.refuse(http.StatusForbidden)
	must(t, r.checkCore())

	r = newRig(t)
	r.write(nodes, "a")
	r.checkOnce()
	r.refuse(http.StatusForbidden)
	time.Sleep(rolesUnread)
	must(t, r.checkCore())
}

func TestStatusTellsOfThrottledChecksWhileNoRequestIsOpen(t *testing.T) {
	r := newRig(t)
	for _, code := range []int{0, http.StatusTooManyRequests, 0} {
		r.refuse(code)
		err := r.checkCore()
		var told bool
		r.do(func(m *rules.Machine) {
			told = slices.ContainsFunc(m.Caveats(), func(c *pawlv1.Caveat) bool { return c.GetKind() == "PartlyChecked" })
		})
		if want := code != 0; told != want || (err != nil) != want {
			t.Errorf("with code %d the check gave %v, and status has the caveat: %t", code, err, told)
		}
	}
}

func TestACheckWhoseConnectionBreaksLateIsMadeAgain(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	over := r.link()
	ctx, pass := r.admit(rules.Write, nodes)
	cut := time.Now().Add(rules.OwnPatience * 3 / 2)
	r.change(func() {
		r.fault = func(http.ResponseWriter, *http.Request) bool {
			if time.Since(cut) > secondTryPause/2 {
				return false
			}
			time.Sleep(time.Until(cut))
			panic(http.ErrAbortHandler)
		}
	})
	must(t, pass.await(ctx, pass.start(rules.Task{Kind: rules.Awaited, Domain: ledger.CoreDomain, At: rules.Target{Link: wrap(over)}}, rules.Why{})))
}

func TestTheCachesRequestsLendNothingWherePawlsCredentialIsLeftOut(t *testing.T) {
	r := newRig(t)
	get := rules.Read{Verb: rules.Get, Ref: ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Name: "nodes"}, Name: "a"}, Version: "v1"}, As: rules.As{Callers: true}}
	_, ofCache, err := r.Admit(t.Context(), Request{Verb: rules.Watch, Resource: nodes, Credential: identity.Own()})
	must(t, err)
	defer ofCache.Close()
	if got := r.read(t.Context(), get, "", nil); got.Outcome != rules.Refused {
		t.Errorf("with only the cache's watch open, the outcome is %d", got.Outcome)
	}
	r.admit(rules.Watch, nodes)
	if got := r.read(t.Context(), get, "", nil); got.Outcome != rules.Answered {
		t.Errorf("with a caller's watch open: %v", got.Err)
	}
}

// The time that a read took sets how long a request then waits for pawl's own credential.
func TestTheWaitForATestIsNotStoragesLatency(t *testing.T) {
	const slow = 200 * time.Millisecond
	r := newRig(t)
	r.write(nodes, "a")
	restore := r.snapshot()
	r.write(nodes, "a")
	restore(0)
	r.checkOnce()
	r.ack()
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if request.URL.Query().Get("resourceVersion") == "0" {
				time.Sleep(slow)
			}
			return false
		}
	})
	r.do(func(m *rules.Machine) { m.Retest(ledger.CoreDomain) })
	began := time.Now()
	got := r.read(t.Context(), rules.Read{Verb: rules.Get, Ref: rules.KubeSystem, Screen: ledger.CoreDomain}, "", nil)
	if whole := time.Since(began); got.Outcome != rules.Answered || got.Took > whole-slow {
		t.Errorf("the read took %s of %s, beside a test of at least %s: %v", got.Took, whole, slow, got.Err)
	}
}

func TestChecksLeaveOutACredentialThatGets401UntilItIsAcceptedAgain(t *testing.T) {
	r := newRig(t)
	var expired atomic.Bool
	r.change(func() {
		r.fault = func(w http.ResponseWriter, _ *http.Request) bool {
			if !expired.Load() {
				return false
			}
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}
	})
	mayGetNodes := func() bool {
		return r.world.Rights(rules.Target{}, rules.Get, rules.As{})(ledger.Resource{Name: "nodes"})[""]
	}
	for _, rejected := range []bool{true, false} {
		expired.Store(rejected)
		must(t, testprocess.Poll(t.Context(), func(context.Context) error {
			if mayGetNodes() == rejected {
				return errUnanswered
			}
			return nil
		}))
	}
}
