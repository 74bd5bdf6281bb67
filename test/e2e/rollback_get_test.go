package e2e

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A watch cache answers a get that names a revision. Before 1.31 a quorum list shows that storage is below that revision.
func TestGuaranteeGetAtALostRevisionShowsNoLostObject(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	maps, direct := configMapsIn(newNamespace(t, c)), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	getter := cluster.User(1)
	grant(t, c, getter, cluster.Rule("get", "", "configmaps"))
	kept := revisionOf(t, direct.succeed(t, post(maps, `{"metadata": {"name": "kept"}}`)))
	snapshot := snapshotOf(t, c.Etcd)

	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()})
	admin := connect(t, p.Endpoint, cluster.Admin)
	var get rawRequest
	for i := range 50 { // Enough that the apiserver's own writes do not overtake them.
		name := fmt.Sprint("lost-", i)
		created := admin.succeed(t, post(maps, fmt.Sprintf(`{"metadata": {"name": %q}}`, name)))
		get.path = maps + "/" + name + "?resourceVersion=" + revisionOf(t, created)
	}
	direct.succeed(t, get)
	restoreUnderRunning(t, c, snapshot, 0)
	p.ack(t, p.wantIncidents(t, 1), false)

	direct.succeed(t, get)
	for name, as := range map[string]cluster.Credential{"may list": cluster.Admin, "may only get": getter} {
		client := connect(t, p.Endpoint, as)
		eventually(t, func(ctx context.Context) error {
			_, err := client.ok(ctx, rawRequest{path: maps + "/kept?resourceVersion=" + kept})
			return err
		})
		if answer := client.do(t, get); answer.code != http.StatusGatewayTimeout && answer.code != http.StatusNotFound {
			t.Errorf("a user who %s got %s", name, answer)
		}
	}
}
