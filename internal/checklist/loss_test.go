package checklist

import (
	"fmt"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }

func ref(resource, name string) ledger.Ref {
	return ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Name: resource}, Namespace: "db", Name: name}, Version: "v1"}
}

func TestWhatHasBecomeOfALoss(t *testing.T) {
	incident := ledger.Incident{Opened: at(100), Bounds: []ledger.Bound{{Side: ledger.Before, Time: at(50)}}}
	object := func(uid string, revision, created int, value string) []byte {
		return fmt.Appendf(nil, `{"metadata": {"uid": %q, "resourceVersion": "%d", "creationTimestamp": %q}, "data": %q}`,
			uid, revision, at(created).Format(time.RFC3339), value)
	}
	loss := func(fate ledger.Fate, foundUID string, saved *manifests.Copy) Loss {
		l := Loss{Loss: ledger.Loss{Object: ref("configmaps", "a"), Fate: fate, Recorded: consistency.Sighting{UID: "a", Revision: 90}}, Surveyed: true, Copy: saved}
		if foundUID != "" {
			l.Found = consistency.Sighting{UID: foundUID, Revision: 10}
		}
		return l
	}
	rescued := func(fate ledger.Fate) Loss {
		l := loss(fate, "", &manifests.Copy{})
		l.Surveyed = false
		return l
	}
	saved := &manifests.Copy{}
	for name, c := range map[string]struct {
		loss   Loss
		stored []byte
		want   string
	}{
		"still gone":                       {loss(ledger.Vanished, "", nil), nil, Lost},
		"made again":                       {loss(ledger.Vanished, "", nil), object("b", 20, 0, ""), Repaired},
		"an earlier one of its name":       {loss(ledger.Vanished, "b", nil), object("b", 11, 0, ""), Lost},
		"made again before the survey":     {loss(ledger.Vanished, "b", nil), object("b", 10, 60, ""), Repaired},
		"rescued, and made again":          {rescued(ledger.Vanished), object("b", 20, 100, ""), Repaired},
		"rescued, with an earlier one":     {rescued(ledger.Vanished), object("b", 5, 0, ""), Lost},
		"back from a newer backup":         {rescued(ledger.Vanished), object("a", 90, 0, ""), Repaired},
		"still back":                       {loss(ledger.Resurrected, "a", nil), object("a", 11, 0, ""), Lost},
		"deleted again":                    {loss(ledger.Resurrected, "a", nil), nil, Repaired},
		"being deleted again":              {loss(ledger.Resurrected, "a", nil), []byte(`{"metadata": {"uid": "a", "deletionTimestamp": "2026-03-01T13:00:00Z"}}`), Repaired},
		"still reverted":                   {loss(ledger.Reverted, "a", nil), object("a", 10, 0, "old"), Lost},
		"written, with nothing to compare": {loss(ledger.Reverted, "a", nil), object("a", 11, 0, "new"), Changed},
		"written, and still not the same":  {loss(ledger.Reverted, "a", saved), object("a", 11, 0, "other"), Lost},
		"put back":                         {loss(ledger.Reverted, "a", saved), object("a", 11, 0, "new"), Repaired},
		"only its status reverted":         {loss(ledger.Reverted, "a", saved), object("a", 10, 0, "new"), Same},
		"reverted, and then deleted":       {loss(ledger.Reverted, "a", saved), nil, Deleted},
	} {
		if err := c.loss.Judge(incident, c.stored, object("a", 90, 0, "new")); err != nil || c.loss.State != c.want {
			t.Errorf("%s: got %q (%v), want %q", name, c.loss.State, err, c.want)
		}
	}
}

func TestWhatControllersLookAfterNeedsNoPerson(t *testing.T) {
	lease, owner := ref("leases", "a"), manifests.Owner{UID: "o"}
	lease.Resource.Group = "coordination.k8s.io"
	vanished := func(object ledger.Ref) ledger.Loss { return ledger.Loss{Object: object, Fate: ledger.Vanished} }
	for name, c := range map[string]struct {
		loss Loss
		want bool
	}{
		"a bare pod":          {Loss{Loss: vanished(ref("pods", "a"))}, true},
		"an owned pod":        {Loss{Loss: vanished(ref("pods", "a")), Controller: owner}, false},
		"an owned claim":      {Loss{Loss: vanished(ref("persistentvolumeclaims", "a")), Controller: owner}, true},
		"a Lease":             {Loss{Loss: vanished(lease)}, false},
		"one on its way away": {Loss{Loss: vanished(ref("pods", "a")), Copy: &manifests.Copy{Deleting: true}}, false},
	} {
		if c.loss.State = Lost; c.loss.NeedsPerson() != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestLossesIncludeWhatOnlyTheRescueKnows(t *testing.T) {
	incident := ledger.Incident{Lost: []ledger.Loss{{Object: ref("pods", "seen")}, {Object: ref("pods", "unsaved")}}}
	losses, omitted := Losses(incident, []manifests.Copy{{Ref: ref("pods", "a")}, {Ref: ref("pods", "b")}, {Ref: ref("pods", "seen")}}, 3)
	var got []string
	for _, loss := range losses {
		got = append(got, fmt.Sprint(loss.Object.Name, " ", loss.Copy != nil))
	}
	equal(t, []string{"seen true", "unsaved false", "a true"}, got)
	equal(t, 1, omitted)
}

func TestTheTightestBoundsThatAgreeAreTaken(t *testing.T) {
	bound := func(side ledger.Side, seconds int) ledger.Bound {
		return ledger.Bound{Side: side, Time: at(seconds), Basis: fmt.Sprint(seconds)}
	}
	for name, c := range map[string]struct {
		bounds []ledger.Bound
		want   [3]string
	}{
		"none":                       {nil, [3]string{"", "pawl found the rollback", ""}},
		"several":                    {[]ledger.Bound{bound(ledger.After, 20), bound(ledger.After, 10), bound(ledger.Before, 40), bound(ledger.Before, 30)}, [3]string{"20", "30", ""}},
		"a write after the rollback": {[]ledger.Bound{bound(ledger.After, 10), bound(ledger.After, 90), bound(ledger.Before, 30)}, [3]string{"10", "30", ""}},
		"a plain deletion": {
			[]ledger.Bound{bound(ledger.After, 10), bound(ledger.ProbablyBefore, 5), bound(ledger.ProbablyBefore, 15), bound(ledger.ProbablyBefore, 20), bound(ledger.Before, 30)},
			[3]string{"10", "30", "15"},
		},
		"a guess that is no tighter": {[]ledger.Bound{bound(ledger.ProbablyBefore, 35), bound(ledger.Before, 30)}, [3]string{"", "30", ""}},
	} {
		point := restorePoint(ledger.Incident{Opened: at(100), Bounds: c.bounds}, nil)
		if got := [3]string{point.GetAfter().GetBasis(), point.GetBefore().GetBasis(), point.GetProbablyBefore().GetBasis()}; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if point := restorePoint(ledger.Incident{Evidence: ledger.Evidence{Kind: consistency.ClusterReplaced}}, nil); point != nil {
		t.Errorf("a wipe went back to %v", point)
	}
}
