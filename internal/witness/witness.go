// Package witness asks etcd which revision last touched a collection.
//
// An apiserver takes 100 ms, or a scan of the whole collection, to say that nothing has changed.
// etcd says it in a millisecond. The witness only reads, and keeps no key or value.
package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Config says how to reach the etcd behind the apiservers. Only Endpoints is required.
type Config struct {
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
	// Prefix is the apiservers' --etcd-prefix. Default: /registry.
	Prefix string
}

// A Witness is a connection to etcd.
type Witness struct {
	client *clientv3.Client
	prefix string
}

// New returns a witness. It connects in the background, so etcd may be down.
func New(config Config) (*Witness, error) {
	if (config.CertFile == "") != (config.KeyFile == "") {
		return nil, errors.New("etcd needs both a client certificate and its key, or neither")
	}
	options := clientv3.Config{
		Endpoints:            config.Endpoints,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		Logger:               zap.NewNop(),
	}
	if config.CAFile != "" || config.CertFile != "" {
		var err error
		files := transport.TLSInfo{TrustedCAFile: config.CAFile, CertFile: config.CertFile, KeyFile: config.KeyFile}
		if options.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("cannot load the certificates for etcd: %w", err)
		}
	}
	client, err := clientv3.New(options)
	if err != nil {
		return nil, fmt.Errorf("cannot use the etcd endpoints %q: %w", config.Endpoints, err)
	}
	return &Witness{client: client, prefix: cmp.Or(config.Prefix, "/registry")}, nil
}

// Close ends the connection, and with it every Watch.
func (w *Witness) Close() error { return w.client.Close() }

// Header returns etcd's cluster ID and its revision now.
func (w *Witness) Header(ctx context.Context) (*etcdserverpb.ResponseHeader, error) {
	got, err := w.client.Get(ctx, w.directory(Collection{Resource: schema.GroupResource{Resource: "namespaces"}}), clientv3.WithCountOnly())
	if err != nil {
		return nil, err
	}
	return got.Header, nil
}

// A Collection is one resource, in one namespace or in all.
type Collection struct {
	Resource  schema.GroupResource
	Namespace string
	// Custom is set for a custom resource.
	Custom bool
}

// directories holds the built-in resources that are not stored under their own names.
var directories = map[string]string{
	"services":               "services/specs",
	"endpoints":              "services/endpoints",
	"nodes":                  "minions",
	"replicationcontrollers": "controllers",
	"ingresses":              "ingress",
}

// directory returns what precedes namespace/name in the keys of a resource. A wrong guess is
// harmless, because Follow compares the keys that it finds.
func (w *Witness) directory(c Collection) string {
	name := cmp.Or(directories[c.Resource.Resource], c.Resource.Resource)
	if c.Custom || c.Resource.Group == "apiextensions.k8s.io" || c.Resource.Group == "apiregistration.k8s.io" {
		name = path.Join(c.Resource.Group, c.Resource.Resource)
	}
	return path.Join("/", w.prefix, name) + "/"
}
