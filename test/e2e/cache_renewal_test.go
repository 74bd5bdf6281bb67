package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func TestCacheRenewsItsProofCheaplyAfterAnEvent(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	var creates errgroup.Group
	creates.SetLimit(16)
	for i := range 260 { // A smaller collection is always proved by a reference list.
		creates.Go(func() error {
			_, err := admin.ok(t.Context(), post(s.collection, fmt.Sprintf(`{"metadata": {"name": "filler%d"}}`, i)))
			return err
		})
	}
	must(t, creates.Wait())
	// A starved apiserver can send its bookmark too late. Before 1.31 a short watch gets none at storage's revision.
	for step := 1; renewAfterStep(t, c, s, step) != "feed" && c.APIServers[0].Minor >= 31; step++ {
		if step == 4 {
			t.Fatal("no proof was renewed by the feed")
		}
	}
}

// renewAfterStep has a new pawl cache a subject's collection, changes the subject, and returns the kind of the next proof.
func renewAfterStep(t *testing.T, c *cluster.Cluster, s subject, step int) string {
	elsewhere, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	pawl := startPawl(t, c.Endpoints()[:1], "--cache=auto", "--max-staleness=10s")
	through, list := connect(t, pawl.Endpoint, cluster.Admin), rawRequest{path: s.collection + "?resourceVersion=0"}
	awaitCached(t, through, list)

	admin.succeed(t, stepPatch(s.path, step))
	admin.succeed(t, stepPatch(elsewhere.path, 1))
	written := time.Now()
	time.Sleep(5 * time.Second) // A read renews a proof that is half as old as --max-staleness.
	var renewed cachedCollection
	eventually(t, func(ctx context.Context) error {
		through.succeed(t, list)
		collections, err := cachedCollections(ctx, pawl)
		if err != nil || len(collections) != 1 || collections[0].Proved.Before(written) {
			return fmt.Errorf("no proof since the event: %v, %w", collections, err)
		}
		renewed = collections[0]
		return nil
	})
	if got, err := readStep(t.Context(), through, rawRequest{path: s.path + "?resourceVersion=0"}); err != nil || got != step {
		t.Errorf("read step %d after the renewal: %v", got, err)
	}
	return renewed.Proof
}
