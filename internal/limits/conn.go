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

// descriptorLimit leaves half of the descriptors to upstreams, files and the other ports.
func descriptorLimit() int64 {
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

// Listener is the Kubernetes API's, whose connections also count as memory. Anybody can connect, so they get half at most.
func (l *Limits) Listener(inner net.Listener) net.Listener {
	limit := min(descriptorLimit(), l.shared.total/2/connBytes)
	return &listener{Listener: inner, regular: newQuota(limit), surplus: newQuota(limit / 10), memory: l.shared}
}

type listener struct {
	net.Listener
	regular, surplus *quota
	memory           *quota // may be nil
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		address, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
		switch past := l.take(address); {
		case past == "":
			return &Conn{Conn: conn, Address: address, release: sync.OnceFunc(func() { l.release(address) })}, nil
		case l.surplus.take(address, 1):
			timer := time.AfterFunc(surplusTimeout, func() { _ = conn.Close() })
			return &Conn{Conn: conn, Address: address, past: past, release: sync.OnceFunc(func() {
				timer.Stop()
				l.surplus.add(address, -1)
			})}, nil
		}
		_ = conn.Close()
	}
}

// take counts a connection, or names the limit that it is past.
func (l *listener) take(address string) (past string) {
	if !l.regular.take(address, 1) {
		return countLimit("connections", l.regular)
	}
	if l.memory != nil && !l.memory.takeLeaving(address, connBytes, toEnter) {
		l.regular.add(address, -1)
		return memoryLimit("connections", l.memory)
	}
	return ""
}

func (l *listener) release(address string) {
	if l.regular.add(address, -1); l.memory != nil {
		l.memory.add(address, -connBytes)
	}
}

// A Conn is a connection that counts towards a limit.
type Conn struct {
	net.Conn
	// Address is the client's IP address.
	Address string

	past    string // the limit that it is past, if any
	release func()
}

// Close frees the connection's place.
func (c *Conn) Close() error {
	c.release()
	return c.Conn.Close()
}
