package upstream

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Transport returns a transport that sends each request through Read with a
// credential, for reviews and other small requests that are safe to repeat.
// It uses only the path and query of their URLs.
func (p *Pool) Transport(credential identity.Credential) http.RoundTripper {
	return roundTripperFunc(func(in *http.Request) (*http.Response, error) {
		req := &Request{Method: in.Method, URL: in.URL, Header: in.Header, Credential: credential, Urgent: true, Peek: wire.MaxObjectSize}
		if in.Body != nil {
			defer in.Body.Close()
			var err error
			if req.Body, err = io.ReadAll(in.Body); err != nil {
				return nil, err
			}
		}
		resp, err := p.Read(in.Context(), req)
		if err != nil {
			return nil, err
		}
		resp.Body = struct {
			io.Reader
			io.Closer
		}{resp.Content(), resp.Body}
		return resp.Response, nil
	})
}

// Tunnel returns a transport for requests that upgrade their connection. Each
// gets an HTTP/1.1 connection of its own, which is closed if the upgrade is refused.
func (p *Pool) Tunnel(credential identity.Credential) http.RoundTripper {
	return roundTripperFunc(func(in *http.Request) (*http.Response, error) {
		transport, err := p.dialer.transport(credential.IsOwn())
		if err != nil {
			return nil, unavailable(err)
		}
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(true)
		transport.MaxIdleConnsPerHost = -1

		for _, u := range p.ranked(schema.GroupResource{}) {
			var connected atomic.Bool
			out := in.Clone(httptrace.WithClientTrace(in.Context(), &httptrace.ClientTrace{
				GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
			}))
			out.URL, out.Host = u.resolve(in.URL), ""
			p.sign(out.Header, credential)
			var resp *http.Response
			switch resp, err = p.roundTrip(transport, out, credential); {
			case err == nil:
				return resp, nil
			case connected.Load():
				return nil, outcomeUnknown(err)
			case errors.Is(err, errCredential), in.Body != nil:
				return nil, unavailable(err)
			}
		}
		return nil, unavailable(err)
	})
}
