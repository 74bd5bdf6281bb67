package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/identity"
)

// These servers make faults at an exact point of a request, which a real apiserver cannot.

var pods = schema.GroupResource{Resource: "pods"}

// serve starts an HTTP/2 server that is ready, and counts its other requests.
func serve(t *testing.T, handler http.HandlerFunc) (string, *atomic.Int32) {
	t.Helper()
	requests := new(atomic.Int32)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != readyz.Path && r.URL.Path != version.Path {
			requests.Add(1)
			handler(w, r)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, requests
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func cut(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "half")
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

// newPool returns a pool whose health checks are not running, so that it tries upstreams in the order given.
func newPool(t *testing.T, cluster rest.Config, urls ...string) *Pool {
	t.Helper()
	cluster.Host, cluster.Insecure = urls[0], true
	p, err := New(Options{Cluster: &cluster, URLs: urls, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	for _, u := range p.upstreams {
		u.record(nil, true)
	}
	t.Cleanup(func() {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		p.Run(ended)
	})
	return p
}

func newRequest(method string) *Request {
	return &Request{Method: method, URL: &url.URL{Path: "/pods"}, Credential: identity.Own(), Resource: pods, Peek: 1 << 10}
}

func expectAnswer(t *testing.T, want string) func(*Response, error) {
	t.Helper()
	return func(resp *Response, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if string(resp.Head) != want {
			t.Errorf("the answer is %q, want %q", resp.Head, want)
		}
	}
}

// refuse starts a server that answers each request with one raw frame.
func refuse(t *testing.T, frame func(f *http2.Framer, stream uint32) error) string {
	t.Helper()
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
			_, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
			framer := http2.NewFramer(conn, conn)
			framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
			for err = errors.Join(err, framer.WriteSettings()); err == nil; {
				var next http2.Frame
				if next, err = framer.ReadFrame(); err == nil && next.Header().Type == http2.FrameHeaders {
					err = frame(framer, next.Header().StreamID)
				}
			}
		},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func closedPort(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return "https://" + listener.Addr().String()
}

func TestAWriteThatWasProvablyNotProcessedGoesElsewhere(t *testing.T) {
	for name, bad := range map[string]string{
		"refused dial":   closedPort(t),
		"GOAWAY":         refuse(t, func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) }),
		"refused stream": refuse(t, func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) }),
	} {
		t.Run(name, func(t *testing.T) {
			echo, _ := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
			req := newRequest(http.MethodPost)
			req.Body = []byte("the object")
			expectAnswer(t, "the object")(newPool(t, rest.Config{}, bad, echo).Write(t.Context(), req))
		})
	}
}

func TestAWriteWhoseOutcomeIsUnknownIsNotRepeatedByAnyone(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"reset":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"cut body": cut,
	} {
		t.Run(name, func(t *testing.T) {
			bad, first := serve(t, fault)
			good, second := serve(t, say("ok"))
			_, err := newPool(t, rest.Config{}, bad, good).Write(t.Context(), newRequest(http.MethodPost))
			if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsInternalError(err) || retry {
				t.Errorf("error %v, Retry-After %t; want an error without it", err, retry)
			}
			if sent := first.Load() + second.Load(); sent != 1 {
				t.Errorf("the write was sent %d times", sent)
			}
		})
	}
}

func TestAReadGoesElsewhere(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"slow":         hang,
		"cut":          cut,
		"server error": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			bad, _ := serve(t, fault)
			good, _ := serve(t, say("ok"))
			req := newRequest(http.MethodGet)
			req.Scout = req.URL
			expectAnswer(t, "ok")(newPool(t, rest.Config{}, bad, good).Read(t.Context(), req))
		})
	}
}

func TestASlowListIsSentAgainOnlyIfThatHelpsAndOnlyOnce(t *testing.T) {
	for name, test := range map[string]struct {
		scoutTakes time.Duration
		most       int32
	}{
		"large":      {0, 1},
		"overloaded": {2 * hedgeAfter, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var lists atomic.Int32
			address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
				takes := test.scoutTakes
				if r.URL.RawQuery == "" {
					lists.Add(1)
					takes = (sharedAttempts + 2) * hedgeAfter
				}
				select {
				case <-time.After(takes):
					say("ok")(w, r)
				case <-r.Context().Done():
				}
			})
			req := newRequest(http.MethodGet)
			req.Scout = &url.URL{Path: req.URL.Path, RawQuery: "limit=1"}
			expectAnswer(t, "ok")(newPool(t, rest.Config{}, address).Read(t.Context(), req))
			if lists.Load() > test.most {
				t.Errorf("the list was sent %d times, want at most %d", lists.Load(), test.most)
			}
		})
	}
}

func TestLaterReadsAvoidASlowUpstreamForThatResourceOnly(t *testing.T) {
	slow, _ := serve(t, hang)
	good, _ := serve(t, say("ok"))
	p := newPool(t, rest.Config{}, slow, good)
	expectAnswer(t, "ok")(p.Read(t.Context(), newRequest(http.MethodGet)))
	if forPods, forOthers := p.ranked(pods)[0].URL(), p.ranked(schema.GroupResource{Resource: "nodes"})[0].URL(); forPods != good || forOthers != slow {
		t.Errorf("pods go to %s and nodes to %s; want %s and %s", forPods, forOthers, good, slow)
	}
}

func TestBehindOneAddressASlowConnectionIsReplaced(t *testing.T) {
	var first sync.Once
	var badConnection string
	address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		first.Do(func() { badConnection = r.RemoteAddr })
		if r.RemoteAddr == badConnection {
			hang(w, r)
		}
		say("ok")(w, r)
	})
	p := newPool(t, rest.Config{}, address)
	expectAnswer(t, "ok")(p.Read(t.Context(), newRequest(http.MethodGet)))
	// A write is not hedged: it would hang on the old connection.
	expectAnswer(t, "ok")(p.Write(t.Context(), newRequest(http.MethodPost)))
}

func TestBehindOneAddressAReadOutlastsARunOfBadConnections(t *testing.T) {
	var mu sync.Mutex
	bad := map[string]bool{}
	address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		if len(bad) <= sharedAttempts {
			bad[r.RemoteAddr] = true
		}
		stuck := bad[r.RemoteAddr]
		mu.Unlock()
		if stuck {
			hang(w, r)
		}
		say("ok")(w, r)
	})
	p := newPool(t, rest.Config{}, address)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	expectAnswer(t, "ok")(p.Read(ctx, newRequest(http.MethodGet)))
	expectAnswer(t, "ok")(p.Write(ctx, newRequest(http.MethodPost)))
}

func TestTheApiserversOwnErrorStandsWhenAllGiveOne(t *testing.T) {
	address, requests := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "conversion webhook failed", http.StatusInternalServerError)
	})
	expectAnswer(t, "conversion webhook failed\n")(newPool(t, rest.Config{}, address).Read(t.Context(), newRequest(http.MethodGet)))
	if requests.Load() > 3 {
		t.Errorf("a failing request was sent %d times", requests.Load())
	}
}

func TestWithNoUpstreamTheErrorIsRetryable(t *testing.T) {
	p := newPool(t, rest.Config{}, closedPort(t))
	for _, send := range []func(context.Context, *Request) (*Response, error){p.Read, p.Write} {
		_, err := send(t.Context(), newRequest(http.MethodGet))
		if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsServiceUnavailable(err) || !retry {
			t.Errorf("error %v, Retry-After %t; want a 503 with it", err, retry)
		}
	}
}

func TestPawlsTokenFollowsItsFileAndGoesOnlyWithItsOwnRequests(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	write := func(token string) {
		if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("old\n")
	address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) { say(r.Header.Get("Authorization"))(w, r) })
	p, req := newPool(t, rest.Config{BearerTokenFile: file}, address), newRequest(http.MethodGet)

	expectAnswer(t, "Bearer old")(p.Read(t.Context(), req))
	write("")
	expectAnswer(t, "Bearer old")(p.Read(t.Context(), req))
	write("the-new-one")
	expectAnswer(t, "Bearer the-new-one")(p.Read(t.Context(), req))
	req.Credential = identity.Credential{}
	expectAnswer(t, "")(p.Read(t.Context(), req))
}

func TestAPathKeepsItsEscapesUnderAPrefix(t *testing.T) {
	address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) { say(r.RequestURI)(w, r) })
	req := newRequest(http.MethodGet)
	req.URL = &url.URL{Path: "/roles/a/b", RawPath: "/roles/a%2Fb", RawQuery: "x=1;y"}
	expectAnswer(t, "/k8s/c-1/roles/a%2Fb?x=1;y")(newPool(t, rest.Config{}, address+"/k8s/c-1/", closedPort(t)).Read(t.Context(), req))
}

func TestAPlainTextUpstreamServesOnlyTheOwner(t *testing.T) {
	p := newPool(t, rest.Config{}, "http://127.0.0.1:1")
	if owner, anonymous := p.Admits(identity.Own()), p.Admits(identity.Credential{}); owner != nil || !apierrors.IsForbidden(anonymous) {
		t.Errorf("the owner gets %v and an anonymous caller %v", owner, anonymous)
	}
}

func TestACredentialThatIsRefusedGetsIts401OverANewLink(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // As kube-apiserver does.
		w.WriteHeader(http.StatusUnauthorized)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	resp, err := newPool(t, rest.Config{BearerToken: "expired"}, server.URL).Read(t.Context(), newRequest(http.MethodGet))
	if expectAnswer(t, "")(resp, err); resp.StatusCode != http.StatusUnauthorized {
		t.Errorf("got %s", resp.Status)
	}
}
