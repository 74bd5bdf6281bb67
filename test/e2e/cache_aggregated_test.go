package e2e

import (
	"testing"

	"github.com/pawl-proxy/pawl/test/aggregated"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// wantUncached requires that pawl, however often it is asked, leaves an aggregated API's lists to that API.
func wantUncached(t *testing.T, c *cluster.Cluster, server *aggregated.Server) {
	t.Helper()
	pawl, namespace := startPawl(t, c.Endpoints(), "--cache=auto"), newNamespace(t, c)
	through := connect(t, pawl.Endpoint, cluster.Admin)
	list := rawRequest{path: "/apis/" + server.Widgets.GroupVersion().String() + "/namespaces/" + namespace + "/widgets?resourceVersion=0"}
	for range 10 {
		if answer := through.succeed(t, list); cacheHit(answer.header) {
			t.Fatalf("the cache answered for an aggregated API: %s", answer)
		}
	}
	cacheStatusSays(t, pawl, "aggregated API")
	awaitCached(t, through, rawRequest{path: configMapsIn(namespace)})
}
