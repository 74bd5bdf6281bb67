package cluster

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// KeyPair is a certificate and its private key, in PEM.
type KeyPair struct{ Cert, Key []byte }

// TLS is the pair as crypto/tls takes it.
func (p KeyPair) TLS() tls.Certificate { return must(tls.X509KeyPair(p.Cert, p.Key)) }

// Write saves the pair as name.crt and name.key in dir.
func (p KeyPair) Write(dir, name string) (certFile, keyFile string, err error) {
	certFile, keyFile = filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")
	return certFile, keyFile, errors.Join(os.WriteFile(certFile, p.Cert, 0o600), os.WriteFile(keyFile, p.Key, 0o600))
}

// CA is a certificate authority.
type CA struct{ KeyPair }

// NewCA makes a self-signed authority.
func NewCA(name string) *CA {
	return &CA{issue(nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})}
}

// Pool trusts this authority alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(ca.Cert)
	return pool
}

// Client issues a client certificate.
func (ca *CA) Client(user string, groups ...string) Credential {
	return ca.ClientUntil(time.Time{}, user, groups...)
}

// ClientUntil issues a client certificate that expires. Apiservers then answer it with 401, on open connections too.
func (ca *CA) ClientUntil(expiry time.Time, user string, groups ...string) Credential {
	return Credential{User: user, KeyPair: issue(ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		NotAfter:    expiry,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})}
}

// Server issues a serving certificate for 127.0.0.1, localhost and the given DNS names.
func (ca *CA) Server(names ...string) KeyPair {
	return issue(ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    append([]string{"localhost"}, names...),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

// issue makes a key and signs template with ca, or with that key if ca is nil.
func issue(ca *CA, template *x509.Certificate) KeyPair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().AddDate(1, 0, 0))
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if ca != nil {
		signer = ca.TLS()
	}
	cert := must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey))
	return KeyPair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))}),
	}
}

// must is for calls that do no I/O and fail only on a mistake in the calling code.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
