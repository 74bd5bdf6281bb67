package proxy

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/internal/session"
)

// finishTimeout is how long after the drain period an open request may still finish.
const finishTimeout = 20 * time.Second

var errDraining = errors.New("pawl is shutting down")

type connKey struct{}

// serve runs the Kubernetes API until ctx ends and the open requests have drained.
func (p *Proxy) serve(ctx context.Context) error {
	linger := &linger{draining: p.draining}
	server := &http.Server{
		Handler: withStack(linger.announce(p.status.telemetry.Trace(http.HandlerFunc(p.handle)))),
		ConnState: func(conn net.Conn, state http.ConnState) {
			linger.track(conn, state, state == http.StateActive && gatherHTTP2(conn))
		},
		TLSConfig: p.tls.Config(),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return withGuardConn(context.WithValue(markSurplus(ctx, conn), connKey{}, new(session.Conn)))
		},
		// As kube-apiserver has them.
		ReadHeaderTimeout: 32 * time.Second,
		IdleTimeout:       90 * time.Second,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: 30 * time.Second},
		// Mostly handshakes that port scanners and TCP probes break off.
		ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() {
		failed <- server.ServeTLS(limitConnections(gatherListener{p.listener}, connectionLimit()), "", "")
	}()

	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	close(p.draining)
	p.streams.drain(p.config.DrainPeriod)
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.config.DrainPeriod+finishTimeout)
	defer cancel()
	linger.wait()
	if server.Shutdown(deadline) != nil {
		p.log.Warn("closing requests that did not finish in time")
		_ = server.Close()
	}
	p.streams.wait(deadline)
	return err
}

// streams are the open requests that do not end by themselves: watches, logs and tunnels.
type streams struct {
	mu     sync.Mutex
	open   map[*exchange]*time.Timer // each with the timer that drains it, once there is one
	period time.Duration             // above 0 once draining
}

// add registers an exchange until the returned function is called.
func (s *streams) add(x *exchange) (remove func()) {
	x.ctx, x.end = context.WithCancelCause(x.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*exchange]*time.Timer{}
	}
	s.open[x] = nil
	if s.period > 0 {
		s.schedule(x)
	}
	return func() {
		x.end(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		if timer := s.open[x]; timer != nil {
			timer.Stop()
		}
		delete(s.open, x)
	}
}

// end ends the matching streams. A watch passes on a cause that is a *errors.StatusError.
func (s *streams) end(match func(*exchange) bool, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for x := range s.open {
		if match(x) {
			x.end(cause)
		}
	}
}

// drain ends the streams spread over a period, so that their clients do not all come back at once.
func (s *streams) drain(period time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.period = period
	for x := range s.open {
		s.schedule(x)
	}
}

func (s *streams) schedule(x *exchange) {
	s.open[x] = time.AfterFunc(rand.N(s.period), func() { x.end(errDraining) }) //nolint:gosec // Jitter.
}

// wait returns when no stream is open. http.Server does not wait for those that took over their connection.
func (s *streams) wait(ctx context.Context) {
	for s.len() > 0 {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

func (s *streams) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}
