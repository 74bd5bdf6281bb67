package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/connrotation"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// sharedAddress is for clients that never write, and for those that go straight to an apiserver.
var sharedAddress = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// addresses counts those given out.
var addresses atomic.Uint32

// newAddress returns a loopback address that no other client has had. pawl tells processes apart by their addresses.
func newAddress() netip.Addr {
	n := 1<<16 + addresses.Add(1)
	return netip.AddrFrom4([4]byte{127, byte(n >> 16), byte(n >> 8), byte(n)})
}

// checkAddresses fails on a system whose loopback interface has only 127.0.0.1, such as macOS.
func checkAddresses() error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(newAddress(), 0)))
	if err != nil {
		return fmt.Errorf("each process needs its own address in 127.0.0.0/8, so run this on Linux: %w", err)
	}
	return listener.Close()
}

// A front is the network between some clients and one endpoint. Unlike a balancer, it keeps their addresses.
type front struct {
	cluster.Endpoint
	open  *connrotation.ConnectionTracker
	pause atomic.Int64
	// twins is set if the endpoint is a pawl.
	twins *twins
}

func newFront(to cluster.Endpoint) *front {
	return &front{Endpoint: to, open: connrotation.NewConnectionTracker()}
}

// Cut closes every connection.
func (f *front) Cut() { f.open.CloseAll() }

// Slow pauses before passing on each chunk, in both directions. Zero undoes that.
func (f *front) Slow(pause time.Duration) { f.pause.Store(int64(pause)) }

func (f *front) dialFrom(source netip.Addr) connrotation.DialFunc {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		slow := slowConn{f.open.Track(conn), f}
		return chunkedConn{slow, bufio.NewReaderSize(slow, 32<<10)}, nil
	}
}

type slowConn struct {
	net.Conn
	front *front
}

func (c slowConn) Read(chunk []byte) (int, error) {
	n, err := c.Conn.Read(chunk)
	time.Sleep(time.Duration(c.front.pause.Load()))
	return n, err
}

func (c slowConn) Write(chunk []byte) (int, error) {
	time.Sleep(time.Duration(c.front.pause.Load()))
	return c.Conn.Write(chunk)
}

// A chunkedConn reads ahead, so that the small reads of TLS do not each pause.
type chunkedConn struct {
	net.Conn
	chunks *bufio.Reader
}

func (c chunkedConn) Read(p []byte) (int, error) { return c.chunks.Read(p) }
