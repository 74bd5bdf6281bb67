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
	s, elsewhere, admin := newSubject(t, c, 0), newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	var creates errgroup.Group
	creates.SetLimit(16)
	for i := range 260 { // A smaller collection is always proved by a reference list.
		creates.Go(func() error {
			_, err := admin.ok(t.Context(), post(s.collection, fmt.Sprintf(`{"metadata": {"name": "filler%d"}}`, i)))
			return err
		})
	}
	must(t, creates.Wait())
	pawl := startPawl(t, c.Endpoints()[:1], "--cache=auto", "--max-staleness=10s")
	through, list := connect(t, pawl.Endpoint, cluster.Admin), rawRequest{path: s.collection + "?resourceVersion=0"}
	awaitCached(t, through, list)

	admin.succeed(t, stepPatch(s.path, 1))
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
	// Before 1.31 a short watch gets no bookmark at storage's revision.
	if c.APIServers[0].Minor >= 31 && renewed.Proof != "feed" {
		t.Errorf("the proof was renewed by %s, and not by the feed", renewed.Proof)
	}
	if step, err := readStep(t.Context(), through, rawRequest{path: s.path + "?resourceVersion=0"}); err != nil || step != 1 {
		t.Errorf("read step %d after the renewal: %v", step, err)
	}
}
