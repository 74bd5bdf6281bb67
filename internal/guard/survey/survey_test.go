package survey

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/bubble"
)

func TestASurveyOutlastsAnOutageButNotSlowOrBrokenStorage(t *testing.T) {
	const each = 100
	pods := ledger.Resource{Name: "pods"}
	both := []ledger.Resource{rules.ConfigMaps, pods}
	for name, c := range map[string]struct {
		fails      func(since time.Duration, resource ledger.Resource) bool
		latency    time.Duration
		lost       int
		incomplete []ledger.Resource
	}{
		"down for ten minutes": {fails: func(since time.Duration, _ ledger.Resource) bool { return since < 10*time.Minute }, lost: 2 * each},
		"and then one resource is late": {
			fails: func(since time.Duration, r ledger.Resource) bool {
				return since < 10*time.Minute || r == pods && since < 10*time.Minute+maxPause
			},
			lost: 2 * each,
		},
		"down for good":       {fails: func(time.Duration, ledger.Resource) bool { return true }, incomplete: both},
		"one resource broken": {fails: func(_ time.Duration, r ledger.Resource) bool { return r == pods }, lost: each, incomplete: both[1:]},
		"slow": {
			fails: func(time.Duration, ledger.Resource) bool { return false }, latency: timeout / (stepSize / concurrentGets),
			lost: stepSize, incomplete: both,
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var stored ledger.Records
				for n := range 2 * each {
					stored.Objects = append(stored.Objects, ledger.Object{
						Ref:      ledger.Ref{Key: ledger.Key{Resource: both[n%2], Name: fmt.Sprint(n)}, Version: "v1"},
						Sighting: consistency.Sighting{UID: fmt.Sprint(n), Revision: consistency.Revision(n + 1)}, State: ledger.Live,
					})
				}
				began, fence := time.Now(), rules.Fence{Resources: func(ledger.Resource) bool { return true }}
				// Every object has vanished.
				account := New(fence, inventory.New(inventory.MaxObjects, stored), began, func(_ context.Context, read rules.Read, _ string, _ any) rules.Answer {
					if time.Sleep(c.latency); c.fails(time.Since(began), read.Ref.Resource) {
						return rules.Answer{Outcome: rules.Failed}
					}
					return rules.Answer{Outcome: rules.Answered}
				}).Run(t.Context())
				if len(account.Lost) != c.lost || !slices.Equal(account.Incomplete, c.incomplete) {
					t.Errorf("found %d losses and may have missed some in %v, want %d and %v", len(account.Lost), account.Incomplete, c.lost, c.incomplete)
				}
			})
		})
	}
}
