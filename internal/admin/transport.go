package admin

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// tlsHandshake is the first byte of a TLS connection. That of plain HTTP/2 is 'P'.
const tlsHandshake = 0x16

// optionalTLS lets the client choose, because a kubelet's gRPC probe cannot speak TLS.
type optionalTLS struct {
	credentials.TransportCredentials
}

func newOptionalTLS(config *tls.Config) optionalTLS {
	config = config.Clone()
	config.ClientAuth = tls.NoClientCert // Only tokens count here.
	config.NextProtos = []string{"h2"}
	return optionalTLS{credentials.NewTLS(config)}
}

func (o optionalTLS) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, nil, err
	}
	conn = rewoundConn{Conn: conn, reader: io.MultiReader(bytes.NewReader(first), conn)}
	if first[0] == tlsHandshake {
		return o.TransportCredentials.ServerHandshake(conn)
	}
	return insecure.NewCredentials().ServerHandshake(conn)
}

func (o optionalTLS) Clone() credentials.TransportCredentials {
	return optionalTLS{o.TransportCredentials.Clone()}
}

// rewoundConn reads again what has been read from it.
type rewoundConn struct {
	net.Conn
	reader io.Reader
}

func (c rewoundConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
