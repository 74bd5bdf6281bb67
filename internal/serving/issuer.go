package serving

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

const (
	leafLifetime = 90 * 24 * time.Hour
	renewBefore  = leafLifetime / 3
	// The expiry is checked often, and not slept for, because timers stand still while a laptop is suspended.
	renewCheckInterval = time.Minute
	clockSkew          = time.Hour
)

// issuer signs pawl's own certificate. The certificate's key never leaves memory.
type issuer struct {
	ca        *statedir.CA
	names     []string
	addresses []net.IP
	log       *slog.Logger
	leaf      atomic.Pointer[tls.Certificate]
}

func newIssuer(dir *statedir.Dir, sans []string, log *slog.Logger) (*issuer, error) {
	i := &issuer{names: []string{"localhost"}, addresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, log: log}
	for _, san := range sans {
		if err := i.cover(san); err != nil {
			return nil, err
		}
	}
	var err error
	if i.ca, err = dir.CA(); err != nil {
		return nil, err
	}
	return i, i.issue()
}

func (i *issuer) cover(san string) error {
	name := strings.ToLower(strings.TrimSpace(san))
	if ip := net.ParseIP(name); ip != nil {
		i.addresses = append(i.addresses, ip)
		return nil
	}
	if len(validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) > 0 {
		return fmt.Errorf("--tls-san %q is neither a DNS name nor an IP address; give one without scheme or port", san)
	}
	i.names = append(i.names, name)
	return nil
}

func (i *issuer) issue() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	now := time.Now()
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pawl"},
		DNSNames:              i.names,
		IPAddresses:           i.addresses,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, i.ca.Certificate, key.Public(), i.ca.Key)
	if err != nil {
		return fmt.Errorf("cannot sign a serving certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	i.leaf.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf})
	return nil
}

func (i *issuer) current() *tls.Certificate { return i.leaf.Load() }

func (i *issuer) trust() []byte { return i.ca.PEM() }

func (i *issuer) run(ctx context.Context) {
	tick := time.NewTicker(renewCheckInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if time.Until(i.current().Leaf.NotAfter) > renewBefore {
			continue
		}
		if err := i.issue(); err != nil {
			i.log.Error("cannot renew the serving certificate", "error", err)
		}
	}
}
