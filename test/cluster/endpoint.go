package cluster

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Endpoint is anything that serves the Kubernetes API: an apiserver, a balancer or a pawl.
type Endpoint struct {
	URL string
	// CA verifies it, in PEM.
	CA []byte
	// dialer is set by From.
	dialer *net.Dialer
}

// From returns the endpoint as reached from 127.0.1.host, so that its clients are another process to a pawl. A
// kubeconfig cannot say that.
func (e Endpoint) From(host byte) Endpoint {
	e.dialer = &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, host)}}
	return e
}

// Addr is the host and port.
func (e Endpoint) Addr() string { return strings.TrimPrefix(e.URL, "https://") }

// Config has no rate limit and prints no warnings. Every client made from it has a connection of its own.
func (e Endpoint) Config(as Credential) *rest.Config {
	config := &rest.Config{
		Host:            e.URL,
		BearerToken:     as.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: e.CA, CertData: as.Cert, KeyData: as.Key},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
		// client-go shares a transport among equal configs, unless they have a proxy function.
		Proxy: http.ProxyURL((*url.URL)(nil)),
	}
	if e.dialer != nil {
		config.Dial = e.dialer.DialContext
	}
	return config
}

// Client is a typed client on a new connection.
func (e Endpoint) Client(as Credential) *kubernetes.Clientset {
	return kubernetes.NewForConfigOrDie(e.Config(as))
}

// Dynamic is a dynamic client on a new connection.
func (e Endpoint) Dynamic(as Credential) dynamic.Interface {
	return dynamic.NewForConfigOrDie(e.Config(as))
}

// Protocol is a version of HTTP.
type Protocol string

// The protocols, as http.Response.Proto names them.
const (
	HTTP1 Protocol = "HTTP/1.1"
	HTTP2 Protocol = "HTTP/2.0"
)

// HTTPClient is a plain client on a new connection. It follows no redirect and neither asks for gzip nor undoes it.
func (e Endpoint) HTTPClient(as Credential, protocol Protocol) *http.Client {
	config := e.Config(as)
	config.DisableCompression = true
	if protocol == HTTP1 {
		config.NextProtos = []string{"http/1.1"}
	}
	return &http.Client{
		Transport:     must(rest.TransportFor(config)),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Kubeconfig has one cluster, user and context, each named "test".
func (e Endpoint) Kubeconfig(as Credential) clientcmdapi.Config {
	const name = "test"
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: e.URL, CertificateAuthorityData: e.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: as.Token, ClientCertificateData: as.Cert, ClientKeyData: as.Key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// WriteKubeconfig saves Kubeconfig.
func (e Endpoint) WriteKubeconfig(path string, as Credential) error {
	return clientcmd.WriteToFile(e.Kubeconfig(as), path)
}
