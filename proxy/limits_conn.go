package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	maxConnections = 20_000
	// maxAdminConnections is for the gRPC port, and for the metrics port.
	maxAdminConnections = 256
	// surplusTimeout is how long a connection past the limit is kept, to be told so.
	surplusTimeout = 10 * time.Second
)

// connectionLimit leaves half of the process's descriptors to upstreams, files and the other ports.
func connectionLimit() int64 {
	var descriptors syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors) != nil {
		return maxConnections
	}
	return int64(min(maxConnections, descriptors.Cur/2))
}

// A limitedListener bounds the open connections, in all and from each address. Past the limit it briefly keeps a tenth
// as many again, so that their clients get a Status and Leases still pass. Beyond those it closes at once.
type limitedListener struct {
	net.Listener
	regular, surplus *quota
}

func limitConnections(listener net.Listener, limit int64) net.Listener {
	return &limitedListener{Listener: listener, regular: newQuota(limit), surplus: newQuota(limit / 10)}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		address := hostOf(conn.RemoteAddr().String())
		switch {
		case l.regular.take(address, 1):
			return &limitedConn{Conn: conn, release: sync.OnceFunc(func() { l.regular.giveBack(address, 1) })}, nil
		case l.surplus.take(address, 1):
			timer := time.AfterFunc(surplusTimeout, func() { _ = conn.Close() })
			return &limitedConn{Conn: conn, past: l.regular, release: sync.OnceFunc(func() {
				timer.Stop()
				l.surplus.giveBack(address, 1)
			})}, nil
		}
		_ = conn.Close()
	}
}

type limitedConn struct {
	net.Conn
	past    *quota // the limit that it is past, if any
	release func()
}

func (c *limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

type surplusKey struct{}

// markSurplus notes in a TLS connection's context the limit that it is past, if any.
func markSurplus(ctx context.Context, conn net.Conn) context.Context {
	if secured, ok := conn.(*tls.Conn); ok {
		if limited, ok := secured.NetConn().(*limitedConn); ok && limited.past != nil {
			return context.WithValue(ctx, surplusKey{}, limited.past)
		}
	}
	return ctx
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
