package e2e

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func TestRollbackSeenByOneReplicaFencesAll(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	journal, err := c.AddEtcd(t.Context(), cluster.EtcdOptions{})
	must(t, err)
	options := pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--ledger=" + strings.Replace(journal.URLs()[0], "http", "etcd", 1)}}
	witness, idle, namespace := startGuarded(t, options), startGuarded(t, options), newNamespace(t, c)
	list, through := rawRequest{path: configMapsIn(namespace)}, configMapShelf(witness.Endpoint, namespace)
	through.create(t, "updated")
	snapshot := snapshotOf(t, c.Etcd)
	through.update(t, "updated")
	lost := revisionOf(t, connect(t, witness.Endpoint, cluster.Admin).succeed(t, list))
	must(t, c.Etcd.RestoreBumped(t.Context(), snapshot, 1_000_000))

	// The idle replica has seen nothing that was lost.
	incident := idle.wantIncidents(t, 1)
	want503(t, idle.Endpoint, list, "incident 1")
	joined := startGuarded(t, options)
	want503(t, joined.Endpoint, list, "incident 1")

	// With the ledger down, each keeps its last state, across a restart too, and says so.
	journal.Stop()
	joined.crash(t)
	want503(t, joined.Endpoint, list, "incident 1")
	must(t, lacking(idle.ack(t, incident, false), "not yet stored"))
	eventually(t, func(context.Context) error {
		return lacking(witness.rollbacks(t).GetLedgerProblem(), "cannot reach the ledger")
	})
	want503(t, witness.Endpoint, list, "incident 1")

	must(t, journal.Start(t.Context()))
	eventually(t, func(context.Context) error {
		if witness.wantIncidents(t, 1).GetOpen() {
			return errors.New("the acknowledgement has not arrived")
		}
		return nil
	})
	replicas := map[string]*guarded{"witness": witness, "idle": idle, "joined": joined, "late": startGuarded(t, options)}
	concurrently(t, replicas, func(t *testing.T, p *guarded) {
		client := connect(t, p.Endpoint, cluster.Admin)
		awaitCode(t, client, list.path, http.StatusOK)
		must(t, lacking(string(client.succeed(t, rawRequest{path: list.path + "?watch=1&timeoutSeconds=30&resourceVersion=" + lost}).body), "rolled back", "410"))
		wantSame(t, "the losses", map[string]string{"updated": "reverted"}, fatesIn(p.wantIncidents(t, 1), namespace))
	})
}
