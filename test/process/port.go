package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below those that Linux and macOS give to outgoing connections.
const firstPort, lastPort = 20000, 32000

// reserved keeps the reservations open, and so valid, until this process ends.
var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreeAddr returns a loopback address whose port no other caller, in any process, gets while this process lives. So a
// server can start on it late, or restart on it. The reservation is the UDP port of the same number.
func FreeAddr() (string, error) {
	for range 1000 {
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(lastPort-firstPort)))
		socket, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		if taken, err := net.Dial("tcp", addr); err == nil {
			taken.Close()
			socket.Close()
			continue
		}
		reserved.Lock()
		reserved.sockets = append(reserved.sockets, socket)
		reserved.Unlock()
		return addr, nil
	}
	return "", errors.New("found no free port on 127.0.0.1")
}

// FreeAddrs sets each of addrs with FreeAddr.
func FreeAddrs(addrs ...*string) (err error) {
	for _, addr := range addrs {
		if *addr, err = FreeAddr(); err != nil {
			return err
		}
	}
	return nil
}
