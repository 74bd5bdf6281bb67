package upstream

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/test/bubble"
)

// silent stands for a request that gets no answer.
const silent = 0

func TestAnUpstreamIsUnhealthyOnlyIfRequestsFail(t *testing.T) {
	for name, test := range map[string]struct {
		// The answers to pawl's /readyz, to an anonymous one, to pawl's read of storage, and to a caller's.
		own, anonymous, stored, caller int
		ready, healthy                 bool
	}{
		"the etcd for Events is frozen":    {500, 500, 200, 200, false, true},
		"and /readyz waits for it":         {silent, silent, 200, silent, false, true},
		"and pawl has lost its rights":     {500, 500, 403, 200, false, true},
		"and pawl's requests are queued":   {500, 500, silent, 200, false, true},
		"pawl's credential has expired":    {401, 200, 401, 200, true, true},
		"pawl's credential is throttled":   {silent, 200, silent, silent, true, true},
		"etcd is lost":                     {500, 500, silent, silent, false, false},
		"etcd is lost, and pawl is denied": {500, 500, 403, 504, false, false},
		"the apiserver is frozen":          {silent, silent, silent, silent, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p := inMemory(t, rest.Config{BearerToken: "own"}, func(w http.ResponseWriter, r *http.Request, _ int) {
					code := map[string]int{readyz.Path: test.own, inStorage.Path: test.stored, "/pods": test.caller, version.Path: 200}[r.URL.Path]
					if r.URL.Path == readyz.Path && r.Header.Get("Authorization") == "" {
						code = test.anonymous
					}
					if code == silent {
						hang(w, r)
					} else {
						w.WriteHeader(code)
					}
				}, "https://balancer")
				go p.Run(t.Context())
				req := newRequest(http.MethodPost)
				req.Stored = true
				for range 15 {
					if time.Sleep(time.Second); test.caller != silent {
						expectAnswer(t, "")(p.Write(t.Context(), req))
					}
				}
				ready, usable := p.upstreams[0].latestHealth().ready, len(p.Ready()) > 0
				if ready != test.ready || p.Healthy() != test.healthy || usable != test.healthy {
					t.Errorf("ready %t, healthy %t, among Ready %t", ready, p.Healthy(), usable)
				}
			})
		})
	}
}

func TestAnApiserverThatServesWhileItStartsIsNotAmongTheReady(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := newPool(t, rest.Config{}, "https://127.0.0.1:1")
		u := p.upstreams[0]
		u.markGone(errNoAnswer)
		if u.record(errNoAnswer, true); len(p.Ready()) > 0 {
			t.Error("it is at once")
		}
		time.Sleep(startTime + time.Second)
		if u.record(errNoAnswer, true); len(p.Ready()) == 0 {
			t.Error("it never is")
		}
	})
}

func TestAPluginThatHangsLeavesPawlHealthyAndCallersServed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		plugin := func(next http.RoundTripper) http.RoundTripper {
			return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				<-t.Context().Done()
				return next.RoundTrip(req)
			})
		}
		p := inMemory(t, rest.Config{WrapTransport: plugin}, func(http.ResponseWriter, *http.Request, int) {}, "https://balancer")
		p.upstreams[0].health = health{}
		go p.Run(t.Context())
		if time.Sleep(10 * time.Second); !p.Healthy() {
			t.Errorf("pawl is not healthy: %+v", p.Status())
		}
		req := newRequest(http.MethodGet)
		req.Credential = identity.Credential{}
		expectAnswer(t, "")(p.Read(t.Context(), req))
	})
}

func TestAnsweredRequestsStandForMostHealthChecks(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		var lost atomic.Bool
		p := inMemory(t, rest.Config{BearerToken: "own"}, func(w http.ResponseWriter, r *http.Request, _ int) {
			if r.URL.Path == readyz.Path {
				asked.Add(1)
			}
			if lost.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}, "https://balancer")
		go p.Run(t.Context())
		req := newRequest(http.MethodPost)
		req.Stored = true
		for range 60 {
			expectAnswer(t, "")(p.Write(t.Context(), req))
			time.Sleep(time.Second)
		}
		if n := asked.Load(); n > 10 || !p.Healthy() {
			t.Errorf("%d health checks in a minute; healthy: %t", n, p.Healthy())
		}
		lost.Store(true)
		if time.Sleep(4 * healthInterval); p.Healthy() {
			t.Error("it is still healthy")
		}
	})
}

func TestAnApiserverThatRefusesReadyzUntilItHasItsRolesIsNotReady(t *testing.T) {
	for name, everAllowed := range map[string]bool{"it has restarted": true, "pawl may never ask": false} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var refuses atomic.Bool
				refuses.Store(!everAllowed)
				p := inMemory(t, rest.Config{BearerToken: "own"}, func(w http.ResponseWriter, r *http.Request, _ int) {
					if refuses.Load() && r.Host == "a" {
						w.WriteHeader(http.StatusForbidden)
					}
				}, "https://a", "https://b")
				go p.Run(t.Context())
				time.Sleep(healthInterval / 2)
				refuses.Store(true)
				time.Sleep(2 * healthInterval)
				if first := p.ranked(pods)[0].URL(); (first == "https://b") != everAllowed {
					t.Errorf("requests go to %s", first)
				}
			})
		})
	}
}

func TestBehindOneAddressALinkToAnApiserverThatLacksItsRolesIsPassedOver(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := inMemory(t, rest.Config{BearerToken: "own"}, func(w http.ResponseWriter, _ *http.Request, conn int) {
			if conn == 2 {
				w.WriteHeader(http.StatusForbidden)
			}
			_, _ = fmt.Fprint(w, conn)
		}, "https://balancer")
		go p.Run(t.Context())
		time.Sleep(healthInterval / 2)
		expectAnswer(t, "3")(p.Write(t.Context(), newRequest(http.MethodPost)))
	})
}

func TestACallerThatMayNotAskReadyzIsServedThoughPawlsTokenHasExpired(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := inMemory(t, rest.Config{BearerToken: "expired"}, func(w http.ResponseWriter, r *http.Request, _ int) {
			switch {
			case r.Header.Get("Authorization") == "Bearer expired":
				w.Header().Set("Connection", "close") // As kube-apiserver does.
				w.WriteHeader(http.StatusUnauthorized)
			case r.URL.Path == readyz.Path:
				w.WriteHeader(http.StatusForbidden)
			case r.URL.Path != "/pods":
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusCreated)
				_, _ = fmt.Fprint(w, `{"status": {"userInfo": {"username": "operator"}}}`)
			}
		}, "https://balancer")
		callers := identity.NewResolver(identity.Options{OwnerToken: "owner", Transport: p.Transport})
		caller, err := callers.Authenticate(t.Context(), callers.ResolveToken("operator"))
		if err != nil || !caller.Proven() {
			t.Fatalf("the caller is not proven: %v", err)
		}
		req := newRequest(http.MethodPost)
		req.Credential = caller.Credential
		expectAnswer(t, "")(p.Write(t.Context(), req))
	})
}

func TestAWriteAvoidsAnUpstreamWhoseLinksHaveAllClosed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) { fmt.Fprint(w, r.Host) }, "https://a", "https://b")
		resp, err := p.Write(t.Context(), newRequest(http.MethodPost))
		expectAnswer(t, "a")(resp, err)
		_ = resp.Link.conn.Close()
		expectAnswer(t, "b")(p.Write(t.Context(), newRequest(http.MethodPost)))

		go p.Run(t.Context())
		time.Sleep(healthInterval)
		expectAnswer(t, "a")(p.Write(t.Context(), newRequest(http.MethodPost)))
	})
}

func TestARejectedCredentialKeepsOffCallersLinksUntilAHealthCheckPasses(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var expired atomic.Bool
		p := inMemory(t, rest.Config{BearerToken: "own"}, func(w http.ResponseWriter, r *http.Request, _ int) {
			if expired.Load() && r.Header.Get("Authorization") == "Bearer own" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}, "https://balancer")
		go p.Run(t.Context())
		ofCallers := &Link{upstream: p.upstreams[0], class: class{proven: true}}
		for _, rejected := range []bool{false, true, false} {
			expired.Store(rejected)
			if time.Sleep(2 * healthInterval); ofCallers.CanAsk(identity.Own()) == rejected {
				t.Errorf("with the token rejected %t, a callers' link may take it: %t", rejected, rejected)
			}
		}
	})
}

func TestAnUpstreamThatIsReachedAgainWaitsForItsReadyz(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var starting atomic.Bool
		p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) {
			if starting.Load() && r.Host == "a" && r.URL.Path == readyz.Path {
				time.Sleep(2 * healthInterval)
			}
			fmt.Fprint(w, r.Host)
		}, "https://a", "https://b")
		go p.Run(t.Context())
		time.Sleep(healthInterval / 2)
		expectAnswer(t, "a")(p.Write(t.Context(), newRequest(http.MethodPost)))

		starting.Store(true)
		a := p.upstreams[0]
		a.mu.Lock()
		links := slices.Clone(a.links)
		a.mu.Unlock()
		for _, link := range links {
			_ = link.conn.Close()
		}
		time.Sleep(healthInterval) // The health check has its new link, and no answer yet.
		expectAnswer(t, "b")(p.Write(t.Context(), newRequest(http.MethodPost)))
		time.Sleep(2 * healthInterval)
		expectAnswer(t, "a")(p.Write(t.Context(), newRequest(http.MethodPost)))
	})
}
