package proxy

import (
	"crypto/tls"
	"net"

	"github.com/pawl-proxy/pawl/internal/gather"
)

// A gatherListener makes connections that can gather their writes.
type gatherListener struct{ net.Listener }

func (l gatherListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return gather.New(conn), nil
}

// gatherHTTP2 reports whether a client speaks HTTP/2, and if so has its connection gather writes. HTTP/1 is left
// alone, because it cuts off a stalled client by the connection's deadline.
func gatherHTTP2(conn net.Conn) bool {
	secured := conn.(*tls.Conn)
	gathering := secured.NetConn().(*limitedConn).Conn.(*gather.Conn)
	if !gathering.Started() && secured.ConnectionState().NegotiatedProtocol == "h2" {
		gathering.Start()
	}
	return gathering.Started()
}
