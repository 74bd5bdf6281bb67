package statedir

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	caFile     = "ca.pem"
	caCertFile = "ca.crt"

	// caYears is long because every kubeconfig that pawl has written embeds the CA.
	caYears = 30
)

// CA is the certificate authority that signs pawl's serving certificates.
type CA struct {
	Certificate *x509.Certificate
	Key         crypto.PrivateKey
}

// PEM is the CA's certificate, without its key.
func (ca *CA) PEM() []byte { return certificatePEM(ca.Certificate.Raw) }

// CA returns the directory's certificate authority, and makes it on first use.
func (d *Dir) CA() (*CA, error) {
	data, err := d.readOrCreate(caFile, generateCA)
	if err != nil {
		return nil, err
	}
	ca, err := parseCA(data)
	if err != nil {
		return nil, d.damaged(caFile, err, "restore it, or delete it to get a new CA and write kubeconfigs again")
	}
	if err := d.storeOrKeep(caCertFile, d.publishCA); err != nil {
		return nil, fmt.Errorf("cannot write the CA's certificate: %w; name a writable --state-dir", err)
	}
	return ca, nil
}

// publishCA makes the copy for clients follow the stored CA, which may have been made anew. A sidecar's client reads it
// as another user.
func (d *Dir) publishCA() error {
	data, err := os.ReadFile(d.file(caFile))
	if err != nil {
		return cmp.Or(d.Unstored(), err)
	}
	ca, err := parseCA(data)
	if current, _ := os.ReadFile(d.file(caCertFile)); err != nil || bytes.Equal(current, ca.PEM()) {
		return err
	}
	return writeFile(d.file(caCertFile), ca.PEM(), 0o644)
}

func parseCA(data []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(data, data)
	switch {
	case err != nil:
		return nil, err
	case !pair.Leaf.IsCA:
		return nil, errors.New("its certificate is not a CA's")
	}
	return &CA{Certificate: pair.Leaf, Key: pair.PrivateKey}, nil
}

func generateCA() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pawl-ca"},
		NotBefore:             now.AddDate(0, 0, -1),
		NotAfter:              now.AddDate(caYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(certificate), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...), nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
