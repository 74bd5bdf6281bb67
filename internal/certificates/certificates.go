// Package certificates does for the Helm chart what its templates cannot. Under GitOps they are rendered without a view
// of the cluster, so a certificate made there would change at each sync, and one made by cert-manager is unknown to them.
package certificates

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/cert"
)

const (
	caKey = "ca.crt"
	// lifetime is long because nothing renews the certificate, and a client reads its CA only when it starts.
	lifetime = 30 * 365 * 24 * time.Hour
)

// Issue puts a certificate for names into a Secret, unless it has one. The CA's key is thrown away, so that the CA
// vouches for nothing else.
func Issue(ctx context.Context, client corev1client.SecretsGetter, name types.NamespacedName, names []string) error {
	secrets := client.Secrets(name.Namespace)
	secret, err := secrets.Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || len(secret.Data[corev1.TLSCertKey]) > 0 {
		return err
	}
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: names[0], AlternateDNS: names[1:], MaxAge: lifetime})
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key}
	if secret.Data[caKey], err = trust(secret); err != nil {
		return err
	}
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	return err
}

// Trust returns the CA by which clients verify a Secret's certificate, once that is fit to serve under host.
func Trust(ctx context.Context, client corev1client.SecretsGetter, name types.NamespacedName, host string) ([]byte, error) {
	secret, err := client.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	ca, err := trust(secret)
	if err == nil {
		err = verify(secret, ca, host)
	}
	if err != nil {
		return nil, fmt.Errorf("the Secret %s cannot serve %s: %w; it needs tls.crt for that name, tls.key and the issuer's ca.crt", name, host, err)
	}
	return ca, nil
}

// trust is the Secret's ca.crt, or else the top of its chain. Encoding them again leaves out any key.
func trust(secret *corev1.Secret) ([]byte, error) {
	if anchors, err := cert.ParseCertsPEM(secret.Data[caKey]); err == nil {
		return cert.EncodeCertificates(anchors...)
	}
	chain, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
	if err != nil {
		return nil, err
	}
	return cert.EncodeCertificates(chain[len(chain)-1])
}

// verify checks the certificate as a client would.
func verify(secret *corev1.Secret, ca []byte, host string) error {
	chain := secret.Data[corev1.TLSCertKey]
	pair, err := tls.X509KeyPair(chain, secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(ca)
	options.Intermediates.AppendCertsFromPEM(chain)
	_, err = pair.Leaf.Verify(options)
	return err
}

// Publish writes a CA into a ConfigMap. It sets a key that the chart does not render, which upgrades and syncs leave alone.
func Publish(ctx context.Context, client corev1client.ConfigMapsGetter, name types.NamespacedName, ca []byte) error {
	patch, err := json.Marshal(map[string]map[string]string{"data": {caKey: string(ca)}})
	if err != nil {
		return err
	}
	_, err = client.ConfigMaps(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
