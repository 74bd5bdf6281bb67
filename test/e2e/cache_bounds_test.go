package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A cachedCollection is a row of the cache in "pawl status".
type cachedCollection struct {
	Proof  string    `json:"proof"`
	Proved time.Time `json:"proved"`
}

func cachedCollections(ctx context.Context, pawl *pawltest.Pawl) ([]cachedCollection, error) {
	text, err := pawl.Ask(ctx, "status", "-o", "json")
	if err != nil {
		return nil, err
	}
	var status struct {
		Cache struct {
			Collections []cachedCollection `json:"collections"`
		} `json:"cache"`
	}
	err = json.Unmarshal([]byte(text), &status)
	return status.Cache.Collections, err
}

func TestCacheBoundsTheNamespacesOfANamedResource(t *testing.T) {
	t.Parallel()
	const bound = 256
	c := sharedCluster(t)
	s, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	// With this, all namespaces together do not fit, and pawl caches them one by one.
	admin.succeed(t, post(s.collection, fmt.Sprintf(`{"metadata": {"name": "big"}, "data": {"x": %q}}`, strings.Repeat("x", 100<<10))))
	pawl := startPawl(t, c.Endpoints()[:1], "--cache=configmaps", "--cache-memory=64Ki")
	through := connect(t, pawl.Endpoint, cluster.Admin)
	list := func(i int) rawRequest {
		return rawRequest{path: fmt.Sprintf("/api/v1/namespaces/%s-%d/configmaps", s.namespace, i)}
	}
	awaitCached(t, through, list(0))
	var reads errgroup.Group
	reads.SetLimit(16)
	for i := range bound + 20 {
		reads.Go(func() error {
			_, err := through.ok(t.Context(), list(i))
			return err
		})
	}
	must(t, reads.Wait())
	collections, err := cachedCollections(t.Context(), pawl)
	if must(t, err); len(collections) > bound {
		t.Fatalf("%d collections are cached, more than %d", len(collections), bound)
	}
	cacheStatusSays(t, pawl, "too many collections")
}
