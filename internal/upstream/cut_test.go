package upstream

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/test/bubble"
)

// A stuckListener answers no connection until it cuts them all, and serves those that come a little later.
type stuckListener struct {
	net.Listener
	cut time.Time
}

func (l stuckListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || time.Since(l.cut) > retryPause {
			return conn, err
		}
		time.AfterFunc(time.Until(l.cut), func() { _ = conn.Close() })
	}
}

func TestARequestThatHasWaitedOutlastsACutOfEveryConnection(t *testing.T) {
	for method, send := range map[string]func(*Pool, context.Context, *Request) (*Response, error){
		http.MethodGet: (*Pool).Read, http.MethodPost: (*Pool).Write,
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewUnstartedServer(say("ok"))
			server.EnableHTTP2, server.Listener = true, stuckListener{server.Listener, time.Now().Add(3 * retryFor / 2)}
			server.StartTLS()
			t.Cleanup(server.Close)
			expectAnswer(t, "ok")(send(newPool(t, rest.Config{}, server.URL), t.Context(), newRequest(method)))
		})
	}
}

func TestAReviewThatIsCutShortGoesElsewhere(t *testing.T) {
	bad, _ := serve(t, cut)
	good, _ := serve(t, say("ok"))
	review := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/review", http.NoBody)
	resp, err := newPool(t, rest.Config{}, bad, good).Transport(identity.Own()).RoundTrip(review)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); string(body) != "ok" || err != nil {
		t.Errorf("the answer is %q, with error %v", body, err)
	}
}

func TestAWatchsRefusalIsReadWholeAndItsEventsAreNotAwaited(t *testing.T) {
	watch := newRequest(http.MethodGet)
	watch.LongLived = true
	refusing := func(then http.HandlerFunc) string {
		address, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			then(w, r)
		})
		return address
	}
	expectAnswer(t, "no")(newPool(t, rest.Config{}, refusing(cut), refusing(say("no"))).Read(t.Context(), watch))

	quiet, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		hang(w, r)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	expectAnswer(t, "")(newPool(t, rest.Config{}, quiet).Read(ctx, watch))
}

func TestAListsHedgeThatLosesItsLinkIsScoutedAgain(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		// The first link leads to a stuck apiserver, the second is lost with its scout, and the third is stuck again.
		var copies atomic.Int32
		p := inMemory(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request, conn int) {
			if r.URL.Path == readyz.Path {
				return
			}
			if !r.URL.Query().Has("limit") {
				copies.Add(1)
			}
			switch conn {
			case 2:
				_ = r.Context().Value(connOf{}).(net.Conn).Close()
			case 1, 3:
				hang(w, r)
			}
		}, "https://balancer")
		if took := readAtOnce(t, p, newList(), 1, http.StatusOK); took > 2*time.Second || copies.Load() != 2 {
			t.Errorf("the list took %s, and was sent %d times", took, copies.Load())
		}
	})
}
