package e2e

import (
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func TestCacheWitnessProvesAndIsNotFooled(t *testing.T) {
	c := borrowCluster(t)
	s, server := newSubject(t, c, 0), c.APIServers[0]
	admin, list := connect(t, server.Endpoint, cluster.Admin), rawRequest{path: s.collection}
	etcd := "--etcd-endpoints=" + c.Etcd.URLs()[0]
	right := startPawl(t, c.Endpoints()[:1], "--cache=auto", etcd)
	// Under the wrong prefix nothing ever changes.
	wrong := startPawl(t, c.Endpoints()[:1], "--cache=auto", etcd, "--etcd-prefix=/elsewhere")
	clients := []rawClient{connect(t, right.Endpoint, cluster.Admin), connect(t, wrong.Endpoint, cluster.Admin)}
	for _, through := range clients {
		awaitCached(t, through, list)
		awaitCached(t, through, list)
	}
	cacheStatusSays(t, right, "witness, ")
	cacheStatusSays(t, wrong, "--etcd-prefix")

	server.Relay.Delay(100 * time.Millisecond)
	for step := 1; step <= 6; step++ {
		admin.succeed(t, stepPatch(s.path, step))
		if got, err := readStep(t.Context(), clients[step%2], list); err != nil || got != step {
			t.Fatalf("read step %d after step %d was written: %v", got, step, err)
		}
	}
}

func TestCacheWitnessShowsItsCertificateToEtcd(t *testing.T) {
	t.Parallel()
	dir, ca := t.TempDir(), cluster.NewCA("etcd")
	caFile, _, err := ca.Write(dir, "ca")
	must(t, err)
	serverCert, serverKey, err := ca.Server().Write(dir, "server")
	must(t, err)
	clientCert, clientKey, err := ca.Client("witness").Write(dir, "client")
	must(t, err)
	address, err := process.FreeAddr()
	must(t, err)
	c := cluster.New(t, cluster.Options{Etcd: cluster.EtcdOptions{
		AlsoListen: "https://" + address,
		Flags:      []string{"--cert-file=" + serverCert, "--key-file=" + serverKey, "--trusted-ca-file=" + caFile, "--client-cert-auth"},
	}})
	list, flags := rawRequest{path: newSubject(t, c, 0).collection}, []string{"--cache=auto", "--etcd-endpoints=https://" + address, "--etcd-cafile=" + caFile}
	refused := startPawl(t, c.Endpoints(), flags...)
	admitted := startPawl(t, c.Endpoints(), append(flags, "--etcd-certfile="+clientCert, "--etcd-keyfile="+clientKey)...)

	awaitCached(t, connect(t, refused.Endpoint, cluster.Admin), list)
	through := connect(t, admitted.Endpoint, cluster.Admin)
	awaitCached(t, through, list)
	awaitCached(t, through, list)
	cacheStatusSays(t, admitted, "witness, ")
	cacheStatusSays(t, refused, "in etcd: ")
}
