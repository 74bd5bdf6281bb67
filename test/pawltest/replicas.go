package pawltest

import (
	"context"
	"slices"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// Replicas are pawls with one certificate behind one address, as the Helm chart runs them.
type Replicas struct {
	Pawls   []*Pawl
	Service *cluster.Balancer
}

// NewReplicas starts replicas that end with the test. As under ClientIP affinity, all connections go to one: the first.
func NewReplicas(tb testing.TB, c *cluster.Cluster, count int, flags ...string) *Replicas {
	tb.Helper()
	certFile, keyFile, err := c.CA.Server().Write(tb.TempDir(), "tls")
	if err != nil {
		tb.Fatal(err)
	}
	r := &Replicas{}
	var backends []cluster.Endpoint
	for range count {
		p := New(tb, Options{Upstreams: c.Endpoints(), Flags: append(slices.Clip(flags), "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)})
		r.Pawls, backends = append(r.Pawls, p), append(backends, cluster.Endpoint{URL: p.URL, CA: c.CA.Cert})
	}
	if r.Service, err = cluster.StartBalancer(backends...); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(r.Service.Close)
	r.Service.Pin(backends[0])
	return r
}

// Roll restarts each replica as Kubernetes does: new connections go elsewhere, the replica gets SIGTERM with its old
// ones still open, and the next waits until this one is ready.
func (r *Replicas) Roll(tb testing.TB) {
	tb.Helper()
	for i, p := range r.Pawls {
		r.Service.Pin(r.Pawls[(i+1)%len(r.Pawls)].Endpoint)
		if p.Stop(); p.ExitCode() != 0 {
			tb.Errorf("a replica drained with the exit code %d", p.ExitCode())
		}
		err := p.Restart(tb.Context())
		if err == nil {
			err = p.Await(tb.Context(), func(ctx context.Context) error {
				_, err := p.Scrape(ctx, "/readyz")
				return err
			})
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
}
