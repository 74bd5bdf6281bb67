package ledger

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// behindTLS returns an address that leads to backend, for clients with a certificate of the CA.
func behindTLS(t *testing.T, ca *cluster.CA, backend string) string {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{ca.Server().TLS()}, NextProtos: []string{"h2"},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(),
	})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := new(net.Dialer).DialContext(t.Context(), "tcp", backend); err == nil {
				go pipe(server, client)
				go pipe(client, server)
			}
		}
	}()
	return listener.Addr().String()
}

func TestTheSharedJournalUsesMutualTLS(t *testing.T) {
	_, plain := startEtcd(t)
	ca, dir := cluster.NewCA("etcd"), t.TempDir()
	address := "etcd://" + behindTLS(t, ca, strings.TrimPrefix(plain, "etcd://"))
	caFile, _, err := ca.Write(dir, "ca")
	must(t, err)
	otherCAFile, _, err := cluster.NewCA("other").Write(dir, "other")
	must(t, err)
	certFile, keyFile, err := ca.Client("pawl").Write(dir, "client")
	must(t, err)
	certificate := "&certfile=" + certFile + "&keyfile=" + keyFile

	merge(t, dial(t, address+"?cafile="+caFile+certificate), Incident{ID: 1, Domain: CoreDomain})
	equal(t, 1, len(list(t, dial(t, plain))))

	for lacking, query := range map[string]string{"a certificate": "?cafile=" + caFile, "the right CA": "?cafile=" + otherCAFile + certificate} {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		if _, err := dial(t, address+query).Incidents(ctx); err == nil {
			t.Errorf("the journal was read without %s", lacking)
		}
		cancel()
	}
}
