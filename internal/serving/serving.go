// Package serving provides the TLS that pawl serves with: the user's certificate, reloaded when its files change, or one
// that pawl signs with the state directory's CA and renews.
package serving

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

// Options say where certificates come from.
type Options struct {
	// Dir holds the CA that signs pawl's certificate when there is no CertFile.
	Dir *statedir.Dir
	// CertFile and KeyFile are the user's own serving certificate and key, in PEM.
	CertFile, KeyFile string
	// ClientCAFile holds the CAs whose client certificates count. Default: none is asked for.
	ClientCAFile string
	// SANs are the names and addresses in pawl's own certificate, besides localhost and the loopback addresses.
	SANs []string
	// Log defaults to slog.Default().
	Log *slog.Logger
}

// source is where the serving certificate comes from.
type source interface {
	current() *tls.Certificate
	trust() []byte
	run(ctx context.Context)
}

// TLS is the serving side of pawl's TLS.
type TLS struct {
	source   source
	clientCA *dynamiccertificates.DynamicFileCAContent
}

// New loads or issues the certificates. Run keeps them current.
func New(o Options) (*TLS, error) {
	source, err := newSource(o)
	if err != nil {
		return nil, err
	}
	t := &TLS{source: source}
	if o.ClientCAFile != "" {
		if t.clientCA, err = dynamiccertificates.NewDynamicCAContentFromFile("client-ca", o.ClientCAFile); err != nil {
			return nil, fmt.Errorf("cannot load --client-ca-file %s: %w; name a readable file of PEM certificates", o.ClientCAFile, err)
		}
	}
	return t, nil
}

func newSource(o Options) (source, error) {
	log := cmp.Or(o.Log, slog.Default())
	switch {
	case o.CertFile == "" && o.KeyFile == "":
		return newIssuer(o.Dir, o.SANs, log)
	case o.CertFile == "" || o.KeyFile == "":
		return nil, errors.New("--tls-cert-file and --tls-private-key-file go together; give both, or neither to use pawl's own CA")
	default:
		return newFiles(o.CertFile, o.KeyFile, log)
	}
}

// Config returns a new server configuration that always presents the current certificate. A client's certificate is
// requested but not verified: a bad one must get a 401, as from an apiserver, and not a failed handshake.
func (t *TLS) Config() *tls.Config {
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return t.source.current(), nil },
	}
	if t.clientCA != nil {
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// CA is what a client must trust, in PEM.
func (t *TLS) CA() []byte { return t.source.trust() }

// ServerName is the name that a client must expect when it dials host: empty where the certificate covers host itself.
func (t *TLS) ServerName(host string) string {
	leaf := t.source.current().Leaf
	switch {
	case leaf.VerifyHostname(host) == nil:
		return ""
	case len(leaf.DNSNames) > 0:
		return strings.Replace(leaf.DNSNames[0], "*", "pawl", 1)
	case len(leaf.IPAddresses) > 0:
		return leaf.IPAddresses[0].String()
	}
	return ""
}

// VerifyOptions verify a client's certificate against the current client CAs. Without any, ok is false.
func (t *TLS) VerifyOptions() (options x509.VerifyOptions, ok bool) {
	if t.clientCA == nil {
		return x509.VerifyOptions{}, false
	}
	return t.clientCA.VerifyOptions()
}

// Run reloads files when they change and renews pawl's own certificate, until ctx ends.
func (t *TLS) Run(ctx context.Context) {
	var wg sync.WaitGroup
	if t.clientCA != nil {
		wg.Go(func() { t.clientCA.Run(ctx, 1) })
	}
	t.source.run(ctx)
	wg.Wait()
}
