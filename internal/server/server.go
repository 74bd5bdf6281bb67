// Package server runs pawl's HTTP listeners. It accepts connections within their limit, speaks TLS, gathers the writes
// to HTTP/2 clients, and shuts down without losing a request.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/pawl-proxy/pawl/internal/gather"
	"github.com/pawl-proxy/pawl/internal/handler"
	"github.com/pawl-proxy/pawl/internal/limits"
)

const (
	// finishTimeout is how long after the drain period an open request may still finish.
	finishTimeout = 20 * time.Second
	// lingerTimeout is how long a shutdown waits for HTTP/1 clients to let go of their connections.
	lingerTimeout = time.Second
)

// An API serves the Kubernetes API. Every exported field is required.
type API struct {
	Handler *handler.Handler
	// Trace wraps the handler.
	Trace func(http.Handler) http.Handler
	TLS   *tls.Config
	// DrainPeriod is the time over which streams are ended at shutdown.
	DrainPeriod time.Duration
	Log         *slog.Logger

	http1    sync.Map // the connections that speak HTTP/1, or have yet to say
	contexts sync.Map // the context of each open connection
}

// Serve answers until ctx ends and the open requests have drained.
func (a *API) Serve(ctx context.Context, listener net.Listener) (err error) {
	server := &http.Server{
		Handler:   a.prepare(a.Trace(a.Handler)),
		TLSConfig: takingTurns(a.TLS),
		ConnState: a.track,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			ctx = handler.WithConn(ctx, conn.(*tls.Conn).NetConn().(*limits.Conn))
			a.contexts.Store(conn, ctx)
			return ctx
		},
		// As kube-apiserver has them.
		ReadHeaderTimeout: 32 * time.Second,
		IdleTimeout:       90 * time.Second,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 1000, SendPingTimeout: 30 * time.Second, MaxReceiveBufferPerStream: limits.UploadWindow,
			// A connection keeps a buffer for the largest frame that it has read.
			MaxReadFrameSize: 16 << 10,
		},
		// Mostly handshakes that port scanners and load balancers break off.
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
	}
	go holdStack(ctx.Done(), 0)
	failed := make(chan error, 1)
	go func() {
		bounds := a.Handler.Limits
		failed <- server.ServeTLS(bounds.Listener(gatherListener{listener, gather.NewRoom(bounds.Plan().Gathered)}), "", "")
	}()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	a.shutDown(context.WithoutCancel(ctx), server)
	return err
}

func (a *API) shutDown(ctx context.Context, server *http.Server) {
	a.Handler.Drain(a.DrainPeriod)
	ctx, cancel := context.WithTimeout(ctx, a.DrainPeriod+finishTimeout)
	defer cancel()
	// A connection that has been quiet for this long is unlikely to have a request on its way.
	waitWhile(a.hasHTTP1, time.Now().Add(lingerTimeout))
	if server.Shutdown(ctx) != nil {
		a.Log.Warn("closing requests that did not finish in time")
		_ = server.Close()
	}
	// http.Server does not wait for the streams that took over their connection.
	deadline, _ := ctx.Deadline()
	waitWhile(a.Handler.Streaming, deadline)
}

func waitWhile(busy func() bool, deadline time.Time) {
	for busy() && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}

// prepare readies a request's connection and goroutine for the handler.
func (a *API) prepare(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// During a shutdown each answer is its connection's last. HTTP/2 has GOAWAY for that. HTTP/1 has only this header:
		// closing a connection between two requests cuts the one that is on its way, and no client repeats a write.
		if a.Handler.Draining() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		growStackFor(r)
		next.ServeHTTP(w, r)
	}
}

// track is told of each change in a connection's state.
func (a *API) track(conn net.Conn, state http.ConnState) {
	switch {
	case state == http.StateNew:
		a.http1.Store(conn, nil)
	case state == http.StateActive && gatherHTTP2(conn.(*tls.Conn)):
		a.http1.Delete(conn)
	case state == http.StateClosed, state == http.StateHijacked:
		a.http1.Delete(conn)
		if ctx, open := a.contexts.LoadAndDelete(conn); open {
			a.Handler.Closed(ctx.(context.Context), state == http.StateClosed && closedByClient(conn))
		}
	}
}

// closedByClient reports who ended a TLS connection that is now closed. It keeps the error that its reads ended with.
func closedByClient(conn net.Conn) bool {
	_, err := io.Copy(io.Discard, conn)
	return err == nil || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

func (a *API) hasHTTP1() bool {
	for range a.http1.Range {
		return true
	}
	return false
}

// A gatherListener makes connections that can gather their writes.
type gatherListener struct {
	net.Listener
	room *gather.Room
}

func (l gatherListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return gather.New(conn, l.room), nil
}

// gatherHTTP2 reports whether a client speaks HTTP/2, and if so has its connection gather writes. HTTP/1 is left
// alone, because it cuts off a stalled client by the connection's deadline.
func gatherHTTP2(conn *tls.Conn) bool {
	gathering := conn.NetConn().(*limits.Conn).Conn.(*gather.Conn)
	if !gathering.Started() && conn.ConnectionState().NegotiatedProtocol == "h2" {
		gathering.Start()
	}
	return gathering.Started()
}

// ServeMetrics serves the metrics port, in plain text, until ctx ends.
func ServeMetrics(ctx context.Context, listener net.Listener, metrics http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler: metrics, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(limits.Listener(listener, limits.AdminConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
