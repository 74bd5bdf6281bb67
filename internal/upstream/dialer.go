package upstream

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/pawl-proxy/pawl/internal/limits"
)

const (
	dialTimeout = 5 * time.Second
	// A frozen apiserver's connection is closed within the sum of these two,
	// which must leave a feed time to move inside its 10 s bound.
	pingAfter   = 2 * time.Second
	pingTimeout = 5 * time.Second
)

// A dialer makes transports as the upstream kubeconfig says. It reads the CA
// and certificate files anew each time, which is how they reload.
type dialer struct {
	config transport.Config
	own    *ownCredential
	// dial is not config's, whose exec plugin would cut open requests when its certificate rotates.
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func newDialer(cluster *rest.Config) (*dialer, error) {
	config, err := cluster.TransportConfig()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's credential is not usable: %w", err)
	}
	d := &dialer{config: *config, dial: cluster.Dial}
	if d.dial == nil {
		d.dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	if _, err := d.transport(true); err != nil {
		return nil, err
	}
	if d.own, err = newOwn(*config); err != nil {
		return nil, err
	}
	return d, nil
}

// transport returns a new transport, which holds pawl's certificate only if own is set.
func (d *dialer) transport(own bool) (*http.Transport, error) {
	tlsConfig, err := d.tlsConfig(own)
	if err != nil {
		return nil, err
	}
	t := &http.Transport{
		Proxy:               d.config.Proxy,
		DialContext:         d.dial,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: dialTimeout,
		DisableCompression:  true, // the client decides
		ForceAttemptHTTP2:   true,
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: pingAfter, PingTimeout: pingTimeout, MaxReadFrameSize: 256 << 10,
			// The connection's own window stays wide, so that slow readers cannot hold up the streams beside theirs.
			MaxReceiveBufferPerStream: limits.Window(),
		},
	}
	if t.Proxy == nil {
		t.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	return t, nil
}

func (d *dialer) tlsConfig(own bool) (*tls.Config, error) {
	config := transport.Config{TLS: d.config.TLS}
	if !own {
		config.TLS = transport.TLSConfig{
			CAFile: d.config.TLS.CAFile, CAData: d.config.TLS.CAData,
			Insecure: d.config.TLS.Insecure, ServerName: d.config.TLS.ServerName,
		}
	}
	tlsConfig, err := transport.TLSConfigFor(&config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's certificates are not usable: %w", err)
	}
	return tlsConfig, nil
}

// certificate identifies the client certificate that a new connection of
// pawl's would present. It is zero if there is none.
func (d *dialer) certificate() (id [sha256.Size]byte, err error) {
	if !d.config.HasCertAuth() && !d.config.HasCertCallback() {
		return id, nil
	}
	tlsConfig, err := d.tlsConfig(true)
	if err != nil {
		return id, err
	}
	certificate, err := tlsConfig.GetClientCertificate(&tls.CertificateRequestInfo{})
	if err != nil || len(certificate.Certificate) == 0 {
		return id, err
	}
	return sha256.Sum256(certificate.Certificate[0]), nil
}
