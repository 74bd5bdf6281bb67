package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/limits"
)

// A deafConn sends its hello, and then never reads the answer.
type deafConn struct {
	net.Conn
	greeted chan<- struct{}
	until   <-chan struct{}
}

func (c deafConn) Read([]byte) (int, error) {
	_, err := c.Conn.Read(make([]byte, 1))
	if err == nil {
		c.greeted <- struct{}{}
		<-c.until
	}
	return 0, net.ErrClosed
}

func TestUnfinishedHandshakesHoldNoTurn(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener, server.TLS = limits.Listener(server.Listener, 1000), takingTurns(&tls.Config{})
	server.StartTLS()
	defer server.Close()
	defer cancel()

	greeted := make(chan struct{}, 1)
	for i := range 4 * handshakeTurns {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		client := tls.Client(deafConn{conn, greeted, ctx.Done()}, &tls.Config{ServerName: "example.com"})
		go func() { _ = client.HandshakeContext(ctx) }()
		select {
		case <-greeted:
		case <-ctx.Done():
			t.Fatalf("the handshake after %d unfinished ones got no answer", i)
		}
	}
}
