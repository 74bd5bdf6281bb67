package survey

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func TestEitherHeartbeatHoldsItsTime(t *testing.T) {
	now := time.Unix(1e9, 123456000).UTC()
	for _, resource := range []ledger.Resource{rules.Leases, rules.ConfigMaps} {
		h := NewHeartbeat(ledger.Ref{Key: ledger.Key{Resource: resource}}, consistency.Sighting{}, now)
		if !h.renewed().Equal(now) || !h.IsPawls() {
			t.Errorf("%s: %+v", resource, h)
		}
	}
}

func TestOnlyAConfigMapWithNothingToLoseIsWrittenOver(t *testing.T) {
	for name, c := range map[string]struct {
		found Heartbeat
		want  bool
	}{
		"empty":          {Heartbeat{}, true},
		"with settings":  {Heartbeat{Data: map[string]string{"mode": "fast"}}, false},
		"added to":       {Heartbeat{Data: map[string]string{renewedKey: "", "mode": "fast"}}, false},
		"with a file":    {Heartbeat{BinaryData: map[string][]byte{"a": nil}}, false},
		"used as a lock": {Heartbeat{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"leader": "a"}}}, false},
	} {
		if got := c.found.IsPawls(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
