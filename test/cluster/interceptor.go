package cluster

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
)

// Interceptor is a plain reverse proxy whose handler a test writes, for faults that an apiserver cannot be made to show.
// Tokens pass through it; client certificates do not.
type Interceptor struct {
	Endpoint
	server  *httptest.Server
	serving atomic.Pointer[tls.Config]
}

// Intercept puts an interceptor in front of an endpoint. It ends with the cluster. The handler passes a request on
// by calling forward.
func (c *Cluster) Intercept(target Endpoint, handle func(w http.ResponseWriter, r *http.Request, forward http.Handler)) *Interceptor {
	quiet := log.New(io.Discard, "", 0)
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(target.URL)))
	forward.Transport = target.HTTPClient(Anonymous, HTTP2).Transport
	forward.FlushInterval = -1
	forward.ErrorLog = quiet

	i := &Interceptor{server: httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r, forward)
	}))}
	i.Present(c.CA.Server())
	i.server.EnableHTTP2 = true
	i.server.Config.ErrorLog = quiet
	i.server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return i.serving.Load(), nil }}
	i.server.StartTLS()
	i.Endpoint = Endpoint{URL: i.server.URL, CA: c.CA.Cert}
	c.onClose(func() {
		i.server.Listener.Close()
		i.Cut()
	})
	return i
}

// Present changes the certificate that new connections see.
func (i *Interceptor) Present(pair KeyPair) {
	i.serving.Store(&tls.Config{Certificates: []tls.Certificate{pair.TLS()}, NextProtos: []string{"h2", "http/1.1"}})
}

// Cut closes the connections of the interceptor's clients.
func (i *Interceptor) Cut() { i.server.CloseClientConnections() }
