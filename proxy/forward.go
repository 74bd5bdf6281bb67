package proxy

import (
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"

	"k8s.io/streaming/pkg/httpstream"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

// chunkSize is the unit in which bodies are copied.
const chunkSize = 64 << 10

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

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
func (p *Proxy) request(x *exchange) *upstream.Request {
	header := make(http.Header, len(x.r.Header)+1)
	copyEndToEnd(header, x.r.Header)
	if client, _, err := net.SplitHostPort(x.r.RemoteAddr); err == nil {
		// The apiserver's audit log takes its source addresses from here.
		header.Set("X-Forwarded-For", strings.Join(append(header.Values("X-Forwarded-For"), client), ", "))
	}
	return &upstream.Request{
		Method: x.r.Method, URL: x.r.URL, Header: header, Credential: x.caller.Credential,
		Resource: x.resource, Urgent: x.isLease(),
		Vet: p.vet(x),
	}
}

// writeHeader starts the response with an apiserver's headers.
func (x *exchange) writeHeader(code int, header http.Header) {
	out := x.w.Header()
	out["Content-Type"] = nil // or net/http would guess one
	copyEndToEnd(out, header)
	if x.served != "" {
		out.Set("Pawl-Read", x.served)
	}
	x.boundAnswer()
	x.w.WriteHeader(code)
}

// relay sends an answer on as it is, and closes it. Each piece is passed on as it arrives.
func (x *exchange) relay(resp *upstream.Response) error {
	defer resp.Body.Close()
	if resp.Whole {
		if len(resp.Head) > 0 {
			x.w.Header().Set("Content-Length", strconv.Itoa(len(resp.Head)))
		}
		x.writeHeader(resp.StatusCode, resp.Header)
		_, _ = x.w.Write(resp.Head) // if the client has gone, there is nobody to tell
		return nil
	}
	x.writeHeader(resp.StatusCode, resp.Header)
	return x.copyBody(resp, func() {})
}

// copyBody copies an answer's body, calling before ahead of each piece.
func (x *exchange) copyBody(resp *upstream.Response, before func()) error {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	flusher := http.NewResponseController(&x.w)
	for body := resp.Content(); ; {
		if resp.ContentLength < 0 {
			if err := flusher.Flush(); err != nil {
				return err
			}
		}
		n, err := body.Read(chunk[:])
		if n > 0 {
			before()
			if _, err := x.w.Write(chunk[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			chunks.Put(chunk) // not after a failed write, which the HTTP/2 server may still be making
			return nil
		} else if err != nil {
			return err
		}
	}
}

// pass forwards a request that has no revision to guard.
func (p *Proxy) pass(x *exchange) error {
	if httpstream.IsUpgradeRequest(x.r) {
		defer p.streams.add(x)()
		return p.tunnel(x)
	}
	req, send := p.request(x), p.upstreams.Write
	switch {
	case reviewGroups.Has(x.info.APIGroup) && x.info.IsResourceRequest:
		if err := x.readBody(req); err != nil {
			return err
		}
	case x.r.ContentLength != 0:
		req.Stream, req.StreamLength = x.r.Body, x.r.ContentLength
	case x.r.Method == http.MethodGet && !x.info.IsResourceRequest && isDiscovery(x.info.Path):
		req.Peek, send = listPeek, p.upstreams.Read
	}
	if x.info.Subresource != "" {
		req.LongLived = true
		defer p.streams.add(x)()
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
func (p *Proxy) tunnel(x *exchange) (err error) {
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.Out.Header["X-Forwarded-For"] = p.request(x).Header["X-Forwarded-For"]
		},
		Transport:     p.upstreams.Tunnel(x.caller.Credential),
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
	}).ServeHTTP(&x.w, x.r.WithContext(x.ctx))
	return err
}
