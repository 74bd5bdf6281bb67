package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrGuarded means that a shared journal is in the storage that pawl guards.
var ErrGuarded = errors.New("is the cluster's own etcd")

// Guarded is what is known of the storage that pawl guards.
type Guarded struct {
	// Endpoints are its addresses, and Header reads from it. Both may be nil.
	Endpoints []string
	Header    func(context.Context) (*etcdserverpb.ResponseHeader, error)
	// Prefix is that of the apiservers' keys, if it is not a usual one.
	Prefix string
	// UID returns that of the namespace kube-system, or "".
	UID func(context.Context) string
}

// Apart returns ErrGuarded if the journal's etcd is the guarded one, and another error if it is worth asking again.
func (e *Etcd) Apart(ctx context.Context, g Guarded) error {
	for _, endpoint := range e.client.Endpoints() {
		if slices.ContainsFunc(g.Endpoints, func(other string) bool { return hostOf(other) == hostOf(endpoint) }) {
			return e.guarded(hostOf(endpoint) + " is in --etcd-endpoints")
		}
	}
	keysErr := e.lacksCluster(ctx, g)
	if errors.Is(keysErr, ErrGuarded) || g.Header == nil {
		return keysErr
	}
	return errors.Join(e.hasOtherID(ctx, g), keysErr)
}

// lacksCluster accepts the etcd of some other Kubernetes cluster.
func (e *Etcd) lacksCluster(ctx context.Context, g Guarded) error {
	for _, prefix := range []string{g.Prefix, "registry", "kubernetes.io"} {
		got, err := e.client.Get(ctx, path.Join("/", prefix, "namespaces/kube-system"))
		switch {
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			continue
		case err != nil:
			return err
		case len(got.Kvs) == 0:
			continue
		}
		uid := g.UID(ctx)
		if uid == "" {
			return errors.New("it holds a namespace kube-system, and the cluster's own cannot be read")
		}
		if bytes.Contains(got.Kvs[0].Value, []byte(uid)) {
			return e.guarded("it holds this cluster's namespace kube-system")
		}
	}
	return nil
}

// hasOtherID compares revisions too: an ID comes from the peers' URLs, so two etcds with default flags have the same.
func (e *Etcd) hasOtherID(ctx context.Context, g Guarded) error {
	before, err := g.Header(ctx)
	if err != nil {
		return err
	}
	own, err := e.client.Get(ctx, e.prefix, clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	after, err := g.Header(ctx)
	if err == nil && own.Header.ClusterId == after.ClusterId && before.Revision <= own.Header.Revision && own.Header.Revision <= after.Revision {
		return e.guarded("it has the cluster ID and the revision of --etcd-endpoints")
	}
	return err
}

func (e *Etcd) guarded(evidence string) error {
	return fmt.Errorf("--ledger %s %w (%s), so a restore would take the incidents back too; name another etcd, or leave --ledger out",
		e.name, ErrGuarded, evidence)
}

func hostOf(endpoint string) string {
	if _, rest, ok := strings.Cut(endpoint, "://"); ok {
		endpoint = rest
	}
	return strings.ToLower(strings.TrimRight(endpoint, "/"))
}
