package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig returns a kubeconfig with pawl's address, its CA and the owner
// token. Whoever holds it has the rights of pawl's own credential.
func (p *Proxy) Kubeconfig() *clientcmdapi.Config {
	const name = "pawl"
	address := dialable(p.listener.Addr())
	host, _, _ := net.SplitHostPort(address)
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = &clientcmdapi.Cluster{
		Server: "https://" + address, CertificateAuthorityData: p.tls.CA(), TLSServerName: p.tls.ServerName(host),
	}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: p.ownerToken}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	config.CurrentContext = name
	return config
}

func (p *Proxy) wireListener() (err error) {
	if p.listener, err = p.listen(p.config.Listen, "--listen"); err != nil {
		return err
	}
	for _, address := range p.upstreams.Addresses() {
		if reaches(address, p.listener.Addr()) {
			return fmt.Errorf("upstream %s is pawl itself; point --kubeconfig or --upstream at the apiserver", address)
		}
	}
	return nil
}

// listen binds the address that a flag gives, until the proxy closes.
func (p *Proxy) listen(address, flag string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another address with %s", address, flag)
	case err != nil:
		return nil, fmt.Errorf("%w; give %s an address of this machine, as HOST:PORT", err, flag)
	}
	p.closers = append(p.closers, func() { _ = listener.Close() })
	return listener, nil
}

// dialable returns an address at which this machine reaches a listener.
func dialable(listener net.Addr) string {
	if tcp, ok := listener.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(tcp.Port))
	}
	return listener.String()
}

// reaches reports whether dialing an address plainly leads to a listener. A
// loop by a longer way shows in the first request that makes it.
func reaches(address string, listener net.Addr) bool {
	host, port, _ := net.SplitHostPort(address)
	tcp, ok := listener.(*net.TCPAddr)
	if !ok || port != strconv.Itoa(tcp.Port) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
	return slices.ContainsFunc(ips, func(ip net.IP) bool {
		return ip.Equal(tcp.IP) || tcp.IP.IsUnspecified() && ip.IsLoopback()
	})
}

// namedHosts returns the hosts of those addresses that name one.
func namedHosts(addresses ...string) []string {
	var hosts []string
	for _, address := range addresses {
		if host, _, _ := net.SplitHostPort(address); host != "" && !net.ParseIP(host).IsUnspecified() {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
