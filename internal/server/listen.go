package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// Listen binds the address that a flag gives.
func Listen(address, flag string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another address with %s", address, flag)
	case err != nil:
		return nil, fmt.Errorf("%w; give %s an address of this machine, as HOST:PORT", err, flag)
	}
	return listener, nil
}

// Dialable returns an address at which this machine reaches a listener.
func Dialable(listener net.Addr) string {
	if tcp, ok := listener.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(tcp.Port))
	}
	return listener.String()
}

// Reaches reports whether dialing an address plainly leads to a listener. A
// loop by a longer way shows in the first request that makes it.
func Reaches(address string, listener net.Addr) bool {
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

// NamedHosts returns the hosts of those addresses that name one.
func NamedHosts(addresses ...string) []string {
	var hosts []string
	for _, address := range addresses {
		if host, _, _ := net.SplitHostPort(address); host != "" && !net.ParseIP(host).IsUnspecified() {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
