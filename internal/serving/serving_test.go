package serving

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/test/bubble"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func own(t *testing.T, sans ...string) *TLS {
	t.Helper()
	return must(New(Options{Dir: must(statedir.Open(t.TempDir())), SANs: sans}))
}

// verify checks the certificate that s presents as a client would that trusts ca and expects name.
func verify(s *TLS, ca []byte, name string) error {
	leaf := must(s.Config().GetCertificate(&tls.ClientHelloInfo{})).Leaf
	_, err := leaf.Verify(x509.VerifyOptions{Roots: must(cert.NewPoolFromBytes(ca)), DNSName: name})
	return err
}

// writeSecret lays out a certificate for name as a mounted TLS Secret does, and returns its CA.
func writeSecret(t *testing.T, dir, name string) []byte {
	t.Helper()
	s := own(t, name)
	for file, data := range map[string][]byte{
		"ca.crt":  s.CA(),
		"tls.crt": must(cert.EncodeCertificates(s.source.current().Leaf)),
		"tls.key": must(keyutil.MarshalPrivateKeyToPEM(s.source.current().PrivateKey)),
	} {
		if err := statedir.WriteFile(filepath.Join(dir, file), data); err != nil {
			t.Fatal(err)
		}
	}
	return s.CA()
}

func TestOwnCertificateCoversLoopbackAndSANs(t *testing.T) {
	s := own(t, "Pawl.example.svc", "10.0.0.7")
	for _, name := range []string{"localhost", "127.0.0.1", "::1", "pawl.example.svc", "10.0.0.7"} {
		if err := verify(s, s.CA(), name); err != nil || s.ServerName(name) != "" {
			t.Errorf("%s: %v, server name %q", name, err, s.ServerName(name))
		}
	}
	if err := verify(s, s.CA(), s.ServerName("10.9.9.9")); err != nil || s.ServerName("10.9.9.9") == "" {
		t.Errorf("no usable server name for an address outside the certificate: %v", err)
	}
	if _, ok := s.VerifyOptions(); ok || s.Config().ClientAuth != tls.NoClientCert {
		t.Error("client certificates count without a client CA")
	}
}

func TestOwnCertificateIsRenewed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := own(t)
		go s.Run(t.Context())
		time.Sleep(leafLifetime + time.Hour)
		if err := verify(s, s.CA(), "localhost"); err != nil {
			t.Error(err)
		}
	})
}

func TestFilesAreReloaded(t *testing.T) {
	dir := t.TempDir()
	ca := writeSecret(t, dir, "old.example")
	s := must(New(Options{
		CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"),
		ClientCAFile: filepath.Join(dir, "ca.crt"), Log: slog.New(slog.DiscardHandler),
	}))
	if string(s.CA()) != string(ca) || s.Config().ClientAuth != tls.RequestClientCert {
		t.Fatalf("CA = %s, client auth = %v", s.CA(), s.Config().ClientAuth)
	}
	go s.Run(t.Context())

	ca = writeSecret(t, dir, "new.example")
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		options, _ := s.VerifyOptions()
		if verify(s, ca, "new.example") == nil && options.Roots.Equal(must(cert.NewPoolFromBytes(ca))) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal("the new certificate and client CA were not loaded")
		}
	}
}

func TestBadOptionsNameTheFlag(t *testing.T) {
	dir := must(statedir.Open(t.TempDir()))
	missing := filepath.Join(dir.Path(), "missing.pem")
	for want, o := range map[string]Options{
		"go together":                 {CertFile: missing},
		"cannot load --tls-cert-file": {CertFile: missing, KeyFile: missing},
		"--client-ca-file":            {Dir: dir, ClientCAFile: filepath.Join(dir.Path(), "format")},
		"--tls-san":                   {Dir: dir, SANs: []string{"https://pawl:6444"}},
	} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
