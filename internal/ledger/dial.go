package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const urlForm = "etcd://HOST:PORT[,HOST:PORT...][/PREFIX][?cafile=FILE&certfile=FILE&keyfile=FILE]"

// Dial returns the shared journal that a URL names. It does not wait for etcd. TLS is on with any of the URL's files, or
// with the scheme etcds.
func Dial(address string) (*Etcd, error) {
	config, prefix, err := parseURL(address)
	if err != nil {
		return nil, fmt.Errorf("--ledger is not usable: %w; write it as %s", err, urlForm)
	}
	config.Logger = zap.NewNop()
	config.DialKeepAliveTime, config.DialKeepAliveTimeout = 10*time.Second, 5*time.Second
	// gRPC's own pauses grow to two minutes, in which a fence would not spread.
	pauses := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}
	config.DialOptions = []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: 5 * time.Second})}
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("--ledger is not usable: %w", err)
	}
	name, _, _ := strings.Cut(address, "?")
	return &Etcd{client: client, name: name, prefix: prefix}, nil
}

func parseURL(address string) (config clientv3.Config, prefix string, err error) {
	scheme, rest, _ := strings.Cut(address, "://")
	if scheme != "etcd" && scheme != "etcds" {
		return config, "", errors.New("it does not begin with etcd://")
	}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, directory, _ := strings.Cut(rest, "/")
	if strings.Contains(hosts, "@") {
		return config, "", errors.New("it holds a user, and pawl signs in to etcd only by certificate")
	}
	files, err := parseFiles(query)
	if err != nil {
		return config, "", err
	}
	protocol := "http://"
	if scheme == "etcds" || query != "" {
		if config.TLS, err = files.ClientConfig(); err != nil {
			return config, "", err
		}
		protocol = "https://"
	}
	for host := range strings.SplitSeq(hosts, ",") {
		if name, port, err := net.SplitHostPort(host); err != nil || name == "" || port == "" {
			return config, "", fmt.Errorf("%q is not a host and a port", host)
		}
		config.Endpoints = append(config.Endpoints, protocol+host)
	}
	return config, path.Join("/", cmp.Or(directory, "pawl"), "incidents") + "/", nil
}

func parseFiles(query string) (files transport.TLSInfo, err error) {
	values, err := url.ParseQuery(query)
	options := map[string]*string{"cafile": &files.TrustedCAFile, "certfile": &files.CertFile, "keyfile": &files.KeyFile}
	for name := range values {
		if options[name] == nil {
			return files, fmt.Errorf("it has the unknown option %q", name)
		}
		*options[name] = values.Get(name)
	}
	return files, err
}
