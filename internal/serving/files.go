package serving

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/util/cert"
)

// files is the user's certificate. A pair that does not load, as halfway through a rotation, leaves the last one in use.
type files struct {
	content  *dynamiccertificates.DynamicCertKeyPairContent
	certFile string
	log      *slog.Logger
	leaf     atomic.Pointer[tls.Certificate]
}

func newFiles(certFile, keyFile string, log *slog.Logger) (*files, error) {
	content, err := dynamiccertificates.NewDynamicServingContentFromFiles("serving-cert", certFile, keyFile)
	f := &files{content: content, certFile: certFile, log: log}
	if err == nil {
		err = f.parse()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load --tls-cert-file %s with --tls-private-key-file %s: %w; name a readable PEM certificate and its key",
			certFile, keyFile, err)
	}
	content.AddListener(f)
	return f, nil
}

// Enqueue is how dynamiccertificates says that the files have changed.
func (f *files) Enqueue() {
	if err := f.parse(); err != nil {
		f.log.Error("cannot reload the serving certificate", "file", f.certFile, "error", err)
		return
	}
	f.log.Info("reloaded the serving certificate", "file", f.certFile, "expires", f.current().Leaf.NotAfter)
}

func (f *files) parse() error {
	pair, err := tls.X509KeyPair(f.content.CurrentCertKeyContent())
	if err != nil {
		return err
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		f.log.Warn("the serving certificate has expired, so clients will refuse it", "file", f.certFile, "expired", pair.Leaf.NotAfter)
	}
	f.leaf.Store(&pair)
	return nil
}

func (f *files) current() *tls.Certificate { return f.leaf.Load() }

// trust is the top of the certificate's chain, which outlasts a rotation of the leaf. A Kubernetes TLS Secret keeps the
// issuer beside the certificate, as ca.crt.
func (f *files) trust() []byte {
	chain := f.current().Certificate
	top, err := x509.ParseCertificate(chain[len(chain)-1])
	if err != nil {
		top = f.current().Leaf
	}
	anchors := []*x509.Certificate{top}
	beside, _ := cert.CertsFromFile(filepath.Join(filepath.Dir(f.certFile), "ca.crt"))
	for _, ca := range beside {
		if top.CheckSignatureFrom(ca) == nil {
			anchors = beside
		}
	}
	pem, _ := cert.EncodeCertificates(anchors...) // It writes to memory.
	return pem
}

func (f *files) run(ctx context.Context) { f.content.Run(ctx, 1) }
