package limits

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/bubble"
)

const (
	aList  = "GET /api/v1/pods"
	aWatch = "GET /api/v1/pods?watch=true"
	aLease = "PUT /apis/coordination.k8s.io/v1/namespaces/a/leases/b"
)

func classOf(r *http.Request) Class {
	switch r.Method + " " + r.RequestURI {
	case aWatch:
		return Stream
	case aLease:
		return Lease
	default:
		return Ordinary
	}
}

// claimOf takes a request line such as "GET /api/v1/pods".
func claimOf(t *testing.T, l *Limits, line string) *Claim {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequestWithContext(t.Context(), method, target, nil)
	return new(l.Claim(httptest.NewRecorder(), r, &Conn{Address: "192.0.2.1"}, classOf(r)))
}

func quietLimits() *Limits { return limitsUnder(0) }

func limitsUnder(limit int64) *Limits {
	return Within(PlanFor(limit, DefaultCache(limit)), slog.New(slog.DiscardHandler))
}

func wantRefusal(t *testing.T, err error, naming string) {
	t.Helper()
	if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsTooManyRequests(err) || !retry || !strings.Contains(err.Error(), naming) {
		t.Errorf("got %v, want a 429 to try again that names %q", err, naming)
	}
}

func wantEntry(t *testing.T, l *Limits, user, line string) *Claim {
	t.Helper()
	c := claimOf(t, l, line)
	if err := c.Enter(user); err != nil {
		t.Fatalf("%s by %q: %v", line, user, err)
	}
	return c
}

func TestAQuotaGivesNobodyMoreThanHalf(t *testing.T) {
	q := newQuota(10)
	if !q.take("a", 5) || q.take("a", 1) || !q.take("b", 4) || q.take("c", 2) || !q.take("c", 1) {
		t.Errorf("it gave %v of 10", q.held)
	}
	q.add("a", -5)
	q.add("b", -4)
	q.add("c", -1)
	if q.used != 0 || len(q.held) != 0 {
		t.Errorf("it still counts %d, held by %v", q.used, q.held)
	}
}

func TestAClientAtItsLimitStopsNobodyElse(t *testing.T) {
	for _, c := range []struct {
		user, line string
		share      int
		naming     string
	}{
		{"greedy", aList, 5000, "5000 open requests"},
		{"greedy", aWatch, 25_000, "25000 open watches"},
		{"greedy", aLease, 2000, "2000 open Lease requests"},
		{"", aList, 5000, "5000 open unauthenticated requests"},
		{"system:anonymous", aWatch, 5000, "5000 open unauthenticated requests"},
	} {
		t.Run(c.naming, func(t *testing.T) {
			l := quietLimits()
			x := claimOf(t, l, c.line)
			for range c.share {
				x.budget, x.bytes = nil, 0
				if err := x.Enter(c.user); err != nil {
					t.Fatal(err)
				}
			}
			wantRefusal(t, claimOf(t, l, c.line).Enter(c.user), c.naming)
			wantEntry(t, l, "modest", c.line)
			if c.line != aLease {
				wantEntry(t, l, c.user, aLease)
			}
			x.Release()
			wantEntry(t, l, c.user, c.line)
		})
	}
}

func TestAStrangerThatIsNamedLeavesTheStrangersBudget(t *testing.T) {
	l := quietLimits()
	if err := wantEntry(t, l, "", aList).Enter("known"); err != nil {
		t.Fatal(err)
	}
	if l.strangers.open.used != 0 || l.strangers.memory.used != 0 || len(l.shared.held) != 1 || l.requests.open.used != 1 {
		t.Errorf("strangers hold %v and users %v", l.strangers.open.held, l.requests.open.held)
	}
}

func TestHeldAnswersRefuseOnlyLargeReads(t *testing.T) {
	l, large := limitsUnder(256<<20), 1<<20
	read, small, write := wantEntry(t, l, "slow", aList), wantEntry(t, l, "slow", aList), wantEntry(t, l, "slow", "PATCH /api/v1/nodes/a")
	refused := wantEntry(t, l, "slow", aList)
	for held := range 200 {
		if err := write.HoldAnswer((held+1)*large, false); err != nil {
			t.Fatalf("the answer to a write was refused: %v", err)
		}
	}
	wantRefusal(t, refused.HoldAnswer(large, true), "memory for requests")
	if err := small.HoldAnswer(SmallAnswer, true); err != nil {
		t.Errorf("a small answer was refused: %v", err)
	}
	write.Release()
	for range 200 {
		if err := read.HoldAnswer(large, true); err != nil {
			t.Fatalf("with nothing else held, a piece of a long answer: %v", err)
		}
	}
}

// A pipeListener takes connections that synctest's clock can wait on. They all come from one address.
type pipeListener struct {
	accepted chan net.Conn
	closing  sync.Once
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.accepted; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.accepted) })
	return nil
}

func (l *pipeListener) dial() net.Conn {
	near, far := net.Pipe()
	l.accepted <- far
	synctest.Wait()
	return near
}

type connKey struct{}

// serveLimited serves the limits alone, with a share of ten connections, and answers with a megabyte what they let in.
func serveLimited(t *testing.T) (*pipeListener, *http.Client) {
	t.Helper()
	l, listener := quietLimits(), &pipeListener{accepted: make(chan net.Conn)}
	server := &httptest.Server{Listener: Listener(listener, 20), Config: &http.Server{
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn.(*tls.Conn).NetConn())
		},
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := l.Claim(w, r, r.Context().Value(connKey{}).(*Conn), classOf(r))
			defer c.Release()
			if refusal, ok := errors.AsType[*apierrors.StatusError](errors.Join(c.BoundRequest(&request.RequestInfo{}), c.Enter(""))); ok {
				wire.WriteStatus(w, "", &refusal.ErrStatus)
				return
			}
			c.BoundAnswer()
			_, _ = w.Write(make([]byte, 1<<20))
		}),
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	client := server.Client()
	transport, _ := client.Transport.(*http.Transport)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener.accepted <- far
		return near, nil
	}
	return listener, client
}

func ask(t *testing.T, client *http.Client, line string) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	req, _ := http.NewRequestWithContext(t.Context(), method, "https://example.com"+path, http.NoBody)
	resp, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func TestConnectionsPastTheLimitAreToldSo(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		listener, client := serveLimited(t)
		var regular net.Conn
		for range 10 {
			regular = listener.dial()
		}
		answer := func(line string) (int, string) {
			resp := ask(t, client, line)
			body, _ := io.ReadAll(resp.Body)
			time.Sleep(surplusTimeout)
			synctest.Wait()
			return resp.StatusCode, string(body)
		}
		if code, body := answer(aList); code != http.StatusTooManyRequests || !strings.Contains(body, "10 connections") {
			t.Errorf("a list got %d %.200s", code, body)
		}
		if code, _ := answer(aLease); code != http.StatusOK {
			t.Errorf("a Lease got %d", code)
		}

		silent, began := listener.dial(), time.Now()
		for _, c := range []struct {
			conn net.Conn
			kept time.Duration
		}{{listener.dial(), 0}, {silent, surplusTimeout}} {
			if _, err := c.conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(began) != c.kept {
				t.Errorf("a connection ended with %v after %s, want %s", err, time.Since(began), c.kept)
			}
		}

		_ = regular.Close()
		synctest.Wait()
		if code, _ := answer(aList); code != http.StatusOK {
			t.Errorf("below the limit again, a list got %d", code)
		}
	})
}

func TestSlowClientsTimeOut(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		listener, client := serveLimited(t)
		unread := ask(t, client, aList)
		stalled := tls.Client(listener.dial(), &tls.Config{InsecureSkipVerify: true})
		if _, err := io.WriteString(stalled, aLease+" HTTP/1.1\r\nHost: pawl\r\nContent-Length: 10\r\n\r\n"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(Timeout + 10*time.Second)
		if _, err := io.ReadAll(unread.Body); err == nil {
			t.Error("an answer waited for a client that did not read")
		}
		_, _ = io.ReadAll(stalled) // If the server still waits for the body, synctest reports a deadlock.
	})
}
