package proxy

import (
	"net"
	"net/http"
	"sync"
	"time"
)

// lingerTimeout is how long a shutdown waits for HTTP/1 clients to let go of their connections.
const lingerTimeout = time.Second

// A linger retires HTTP/1 connections without losing a request. HTTP/2 has GOAWAY for that. HTTP/1 has only a header:
// closing a connection between two requests cuts the one that is on its way, and no client repeats a write.
type linger struct {
	draining <-chan struct{}
	open     sync.Map // The connections that speak HTTP/1, or have yet to say.
}

// track is told of each change in a connection's state.
func (l *linger) track(conn net.Conn, state http.ConnState, http2 bool) {
	switch {
	case state == http.StateNew:
		l.open.Store(conn, nil)
	case state == http.StateClosed, state == http.StateHijacked, http2:
		l.open.Delete(conn)
	}
}

// announce makes each answer during a shutdown its connection's last.
func (l *linger) announce(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-l.draining:
			if r.Header.Get("Upgrade") == "" {
				w.Header().Set("Connection", "close")
			}
		default:
		}
		next.ServeHTTP(w, r)
	}
}

// wait returns when those connections have closed, or have been quiet for so long that no request is likely on its way.
func (l *linger) wait() {
	for deadline := time.Now().Add(lingerTimeout); l.waiting() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (l *linger) waiting() bool {
	for range l.open.Range {
		return true
	}
	return false
}
