package handler

import (
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"strings"

	"k8s.io/streaming/pkg/httpstream"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// copyEndToEnd copies the headers that are not about one connection.
func copyEndToEnd(dst, src http.Header) {
	own := dst["Connection"]
	maps.Copy(dst, src)
	for _, names := range src["Connection"] {
		for name := range strings.SplitSeq(names, ",") {
			dst.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(dst, name)
	}
	if own != nil {
		dst["Connection"] = own
	}
}

// request returns the client's request as it goes upstream, without its body.
func (x *exchange) request() *upstream.Request {
	header := make(http.Header, len(x.r.Header)+1)
	copyEndToEnd(header, x.r.Header)
	// The apiserver's audit log takes its source addresses from here.
	header.Set("X-Forwarded-For", strings.Join(append(header.Values("X-Forwarded-For"), x.conn.limits.Address), ", "))
	req := &upstream.Request{
		Method: x.r.Method, URL: x.r.URL, Header: header, Credential: x.caller.Credential,
		Resource: x.resource, Urgent: x.class() == limits.Lease, Stored: x.kind == kindWrite, Observed: x.observe,
	}
	if x.admission != nil {
		req.Vet = x.admission.Vet
	}
	return req
}

// forward serves a request that has no revision to guard.
func (x *exchange) forward() error {
	if httpstream.IsUpgradeRequest(x.r) {
		defer x.openStream()()
		return x.tunnel()
	}
	req, send := x.request(), x.h.Upstreams.Write
	switch {
	case reviewGroups.Has(x.info.APIGroup) && x.info.IsResourceRequest:
		if err := x.readBody(req); err != nil {
			return err
		}
	case x.r.ContentLength != 0:
		req.Stream, req.StreamLength = x.r.Body, x.r.ContentLength
	case x.r.Method == http.MethodGet && !x.info.IsResourceRequest && isDiscovery(x.info.Path):
		req.Peek, send = listPeek, x.h.Upstreams.Read
	}
	if x.info.Subresource != "" {
		req.LongLived = true
		defer x.openStream()()
	}
	resp, err := send(x.ctx, req)
	if err != nil {
		return err
	}
	return x.relay(resp)
}

// isDiscovery reports whether a non-resource path describes the API. Others,
// such as /readyz and /metrics, are about one apiserver, and its errors are the answer.
func isDiscovery(path string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first == "api" || first == "apis" || first == "openapi" || first == "version"
}

// tunnel forwards a request that upgrades its connection, as exec and port-forward do.
func (x *exchange) tunnel() (err error) {
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.Out.Header["X-Forwarded-For"] = x.request().Header["X-Forwarded-For"]
		},
		Transport:     x.h.Upstreams.Tunnel(x.caller.Credential),
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(x.h.Log.Handler(), slog.LevelDebug),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
	}).ServeHTTP(&x.w, x.r.WithContext(x.ctx))
	return err
}
