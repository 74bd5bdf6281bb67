//go:build kine

package cluster_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func TestKine(t *testing.T) {
	c := cluster.New(t, cluster.Options{APIServers: 2, Kine: true})
	writer, reader := c.APIServers[0].Endpoint, c.APIServers[1].Endpoint
	snapshot, err := c.Postgres.Snapshot(t.Context())
	check(t, err)

	const writes = 30
	late := 0
	for i := range writes {
		name := fmt.Sprint("write-", i)
		create(t, writer, name)
		if listed(t.Context(), reader, name) != nil {
			late++
		}
		check(t, get(t.Context(), reader, cluster.Admin, name, ""))
		check(t, process.Poll(t.Context(), func(ctx context.Context) error { return listed(ctx, reader, name) }))
	}
	t.Logf("%d of %d quorum lists lacked the other apiserver's latest write", late, writes)
	if late == 0 {
		t.Error("want some to be late")
	}

	check(t, c.Postgres.Restore(t.Context(), snapshot))
	awaitGone(t, func(ctx context.Context) error { return get(ctx, reader, cluster.Admin, "write-0", "") })
}
