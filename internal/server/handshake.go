package server

import (
	"crypto/tls"
	"runtime"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// handshakeTurns is how many handshakes join each round of Go's scheduler. That is a few milliseconds of work.
const handshakeTurns = 16

// takingTurns has a crowd's handshakes queue apart, and not in Go's run queue ahead of the open connections: client-go
// dials once for each request that finds its connections full. A turn never waits for the network.
func takingTurns(config *tls.Config) *tls.Config {
	queue := upstream.NewFairQueue[string](handshakeTurns)
	config = config.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		release, err := queue.Acquire(hello.Context(), hello.Conn.(*limits.Conn).Address)
		if err == nil {
			runtime.Gosched()
			release()
		}
		return nil, err
	}
	return config
}
