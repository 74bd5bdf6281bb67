package upstream

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/test/bubble"
)

// connOf is the context key of a request's connection.
type connOf struct{}

// inMemory returns a pool for fake time. The handler learns from a number which connection a request came over.
func inMemory(t *testing.T, cluster rest.Config, handle func(w http.ResponseWriter, r *http.Request, conn int), urls ...string) *Pool {
	t.Helper()
	type connKey struct{}
	var conns atomic.Int32
	listener := bufconn.Listen(64 << 10)
	server := &httptest.Server{Listener: listener, EnableHTTP2: true, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, r.Context().Value(connKey{}).(int)) }),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(context.WithValue(ctx, connOf{}, conn), connKey{}, int(conns.Add(1)))
		},
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: usualStreams},
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}}
	server.StartTLS()
	t.Cleanup(func() {
		_ = server.Config.Close()
		time.Sleep(time.Minute) // Dials and handlers end by themselves.
	})
	cluster.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	cluster.Proxy = http.ProxyURL(nil)
	return newPool(t, cluster, urls...)
}

// after answers with a code once a time has passed.
func after(wait time.Duration, code int, w http.ResponseWriter, r *http.Request) {
	select {
	case <-time.After(wait):
		w.WriteHeader(code)
	case <-r.Context().Done():
	}
}

func newList() *Request {
	req := newRequest(http.MethodGet)
	req.Scout = &url.URL{Path: req.URL.Path, RawQuery: "limit=1"}
	return req
}

// readAtOnce makes many reads, which must all get a code, and returns how long that took.
func readAtOnce(t *testing.T, p *Pool, req *Request, reads, want int) time.Duration {
	t.Helper()
	began := time.Now()
	var crowd sync.WaitGroup
	for range reads {
		crowd.Go(func() {
			resp, err := p.Read(t.Context(), req)
			if err != nil {
				t.Error(err)
			} else if drain(resp); resp.StatusCode != want {
				t.Errorf("the answer is %s, want %d", resp.Status, want)
			}
		})
	}
	crowd.Wait()
	return time.Since(began)
}

func TestHedgesScoutsAndRetriesAddATenthAtMost(t *testing.T) {
	const reads = 1500
	for name, test := range map[string]struct {
		takes time.Duration
		code  int
	}{
		"slow":           {20 * time.Second, http.StatusOK},
		"failing":        {0, http.StatusInternalServerError},
		"slowly failing": {3 * time.Second, http.StatusGatewayTimeout},
		"full":           {time.Second, http.StatusTooManyRequests},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var requests atomic.Int32
				p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) {
					if r.URL.Path != readyz.Path {
						requests.Add(1)
						after(test.takes, test.code, w, r)
					}
				}, "https://balancer")
				if readAtOnce(t, p, newList(), reads, test.code); requests.Load() > reads*11/10 {
					t.Errorf("%d reads made %d requests", reads, requests.Load())
				}
			})
		})
	}
}

func TestACrowdGetsRoundOneBadApiserver(t *testing.T) {
	for name, urls := range map[string][]string{"named": {"https://bad", "https://good"}, "balanced": {"https://balancer"}} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, conn int) {
					if r.URL.Path != readyz.Path && (r.Host == "bad" || r.Host == "balancer" && conn%2 == 1) {
						hang(w, r)
					}
				}, urls...)
				if took := readAtOnce(t, p, newList(), 300, http.StatusOK); took > 8*time.Second {
					t.Errorf("the last read took %s", took)
				}
			})
		})
	}
}

func TestAnErrorIsPassedOnAboutAsSoonAsItComes(t *testing.T) {
	const takes = 3 * time.Second
	for name, test := range map[string]struct {
		code     int
		mayWait  bool
		requests int32
		within   time.Duration
	}{
		"a revision that is too large": {http.StatusGatewayTimeout, true, 1, takes},
		"a broken resource":            {http.StatusInternalServerError, false, 2, takes + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var lists atomic.Int32
				p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) {
					if r.URL.RequestURI() == "/pods" {
						lists.Add(1)
						after(takes, test.code, w, r)
					}
				}, "https://balancer")
				req := newList()
				req.MayWait = test.mayWait
				if took := readAtOnce(t, p, req, 1, test.code); took > test.within || lists.Load() > test.requests {
					t.Errorf("the error came after %s and %d requests", took, lists.Load())
				}
			})
		})
	}
}

func TestAHedgesErrorDoesNotFailAReadThatIsBeingServed(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		bubble.Test(t, func(t *testing.T) {
			p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) {
				if r.Host == "slow" {
					after(10*time.Second, http.StatusOK, w, r)
				} else {
					w.WriteHeader(code)
				}
			}, "https://slow", "https://full")
			readAtOnce(t, p, newRequest(http.MethodGet), 1, http.StatusOK)
		})
	}
}

func TestBehindOneAddressReadsLeaveAnApiserverThatShutsDown(t *testing.T) {
	const links = sharedAttempts + 2
	bubble.Test(t, func(t *testing.T) {
		var leaving atomic.Bool
		p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, conn int) {
			switch {
			case !leaving.Load() || conn > links:
			case r.URL.Path == readyz.Path:
				w.WriteHeader(http.StatusInternalServerError)
			default:
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}, "https://balancer")
		req := newRequest(http.MethodGet)
		for range links {
			if _, err := p.upstreams[0].dial(t.Context(), req); err != nil {
				t.Fatal(err)
			}
		}
		leaving.Store(true)
		readAtOnce(t, p, req, 200, http.StatusOK)
		expectAnswer(t, "")(p.Write(t.Context(), newRequest(http.MethodPost)))
	})
}

func TestACrowdThatWaitsForItsVetFindsRoomAfterwards(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, _ int) {
			if r.URL.Path != readyz.Path {
				after(hedgeAfter/4, http.StatusOK, w, r)
			}
		}, "https://balancer")
		var vets atomic.Int32
		req := newRequest(http.MethodGet)
		req.LongLived, req.Vet = true, func(context.Context, *Link) error {
			vets.Add(1)
			time.Sleep(hedgeAfter / 4)
			return nil
		}
		if readAtOnce(t, p, req, 1000, http.StatusOK); vets.Load() != 1000 {
			t.Errorf("1000 requests were given a link %d times", vets.Load())
		}
	})
}

func TestAVetIsHedgedOnlyWhileItsLinkGivesNoAnswer(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, conn int) {
				switch {
				case r.URL.Path != "/vet":
				case frozen && conn == 1:
					hang(w, r)
				default:
					after(hedgeAfter/4, http.StatusOK, w, r)
				}
			}, "https://balancer")
			var vets atomic.Int32
			req := newRequest(http.MethodGet)
			req.Vet = func(ctx context.Context, link *Link) (err error) {
				vets.Add(1)
				for reads := 0; reads < 20 && err == nil; reads++ {
					_, err = link.get(ctx, req, &url.URL{Path: "/vet"})
				}
				return err
			}
			if readAtOnce(t, p, req, 1, http.StatusOK); vets.Load() != map[bool]int32{false: 1, true: 2}[frozen] {
				t.Errorf("with a frozen link %t, %d links were vetted", frozen, vets.Load())
			}
		})
	}
}
