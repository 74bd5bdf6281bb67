//go:build kine

package e2e

import (
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func TestKineIsLateAndNotRolledBack(t *testing.T) {
	t.Parallel()
	// A kine catches up when pawl reads an object through it, so pawl may never see it trail, and need have no caveat.
	wantLateListsHarmless(t, cluster.New(t, cluster.Options{APIServers: 2, Kine: true}), 5)
}
