package limits

import (
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// AdminConnections is the limit for the gRPC port, and for the metrics port.
	AdminConnections = 256

	maxConnections = 20_000
	// surplusTimeout is how long a connection past the limit is kept, to be told so.
	surplusTimeout = 10 * time.Second
)

// APIConnections is the limit for the Kubernetes API. Half of the descriptors are left to upstreams, files and the other ports.
func APIConnections() int64 {
	var descriptors syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors) != nil {
		return maxConnections
	}
	return int64(min(maxConnections, descriptors.Cur/2))
}

// Listener bounds the open connections, in all and from each address, and makes each a *Conn. Past the limit it briefly
// keeps a tenth as many again, so that their clients get a Status and Leases are still served. Beyond those it closes at once.
func Listener(l net.Listener, limit int64) net.Listener {
	return &listener{Listener: l, regular: newQuota(limit), surplus: newQuota(limit / 10)}
}

type listener struct {
	net.Listener
	regular, surplus *quota
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		address, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
		switch {
		case l.regular.take(address, 1):
			return &Conn{Conn: conn, Address: address, release: sync.OnceFunc(func() { l.regular.add(address, -1) })}, nil
		case l.surplus.take(address, 1):
			timer := time.AfterFunc(surplusTimeout, func() { _ = conn.Close() })
			return &Conn{Conn: conn, Address: address, past: l.regular, release: sync.OnceFunc(func() {
				timer.Stop()
				l.surplus.add(address, -1)
			})}, nil
		}
		_ = conn.Close()
	}
}

// A Conn is a connection that counts towards a limit.
type Conn struct {
	net.Conn
	// Address is the client's IP address.
	Address string

	past    *quota // the limit that it is past, if any
	release func()
}

// Close frees the connection's place.
func (c *Conn) Close() error {
	c.release()
	return c.Conn.Close()
}
