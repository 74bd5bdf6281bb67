package upstream

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

func TestOverHTTP1ALinkTakesRequestsSideBySide(t *testing.T) {
	for name, header := range map[string]string{"kept alive": "keep-alive", "closed after each answer": "close"} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if w.Header().Set("Connection", header); r.URL.Path == "/watch" {
					_ = http.NewResponseController(w).Flush()
					hang(w, r)
				}
			}))
			t.Cleanup(server.Close)
			p := newPool(t, rest.Config{}, server.URL)
			probe := newRequest(http.MethodGet)
			watch := &Request{URL: &url.URL{Path: "/watch"}, Credential: probe.Credential, LongLived: true, Vet: func(ctx context.Context, link *Link) error {
				_, err := link.get(ctx, probe, probe.URL)
				return err
			}}
			links := map[*Link]bool{}
			for i := range 20 {
				resp, err := p.Read(t.Context(), watch)
				if err != nil {
					t.Fatal(err)
				}
				expectAnswer(t, "")(resp.Link.Ask(t.Context(), probe))
				if links[resp.Link] = true; i%2 == 0 {
					_ = resp.Body.Close() // This ends its connection.
				}
			}
			if len(links) != 1 || !p.Status()[0].HTTP1 {
				t.Errorf("the watches took %d links, and the status is %+v", len(links), p.Status()[0])
			}
		})
	}
}

// Only a new link is checked, and the apiserver may have come back on restored storage.
func TestOverHTTP1ARestartedApiserverIsReachedOverANewLink(t *testing.T) {
	server := httptest.NewServer(say("ok"))
	defer server.Close()
	p := newPool(t, rest.Config{}, server.URL)
	read := func() *Link {
		resp, err := p.Read(t.Context(), newRequest(http.MethodGet))
		expectAnswer(t, "ok")(resp, err)
		return resp.Link
	}
	before := read()
	if read() != before {
		t.Error("the link was not used again")
	}
	server.CloseClientConnections()
	for !before.Closed() {
		time.Sleep(50 * time.Millisecond)
	}
	if _, err := before.Ask(t.Context(), newRequest(http.MethodGet)); err == nil || !before.retired.Load() || read() == before {
		t.Errorf("the old link goes on, with error %v", err)
	}
}
