package rescue

import (
	"testing"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func at(uid string, revision consistency.Revision, generation int64) version {
	return version{consistency.Sighting{UID: uid, Revision: revision}, generation}
}

func TestFate(t *testing.T) {
	known := bounds{survived: 40, lostFrom: 60}
	for name, c := range map[string]struct {
		bounds       bounds
		held, stored version
		frozen       bool
		want         ledger.Fate
	}{
		"intact":                                  {known, at("a", 70, 1), at("a", 70, 1), true, ""},
		"gone":                                    {known, at("a", 50, 1), version{}, false, ledger.Vanished},
		"gone, with no bounds":                    {bounds{}, at("a", 5, 1), version{}, false, ledger.Vanished},
		"another has its name":                    {known, at("a", 70, 1), at("b", 30, 1), false, ledger.Vanished},
		"in the backup, and deleted since":        {known, at("a", 40, 1), version{}, true, ""},
		"at an earlier revision":                  {known, at("a", 70, 1), at("a", 30, 1), false, ledger.Reverted},
		"updated since":                           {known, at("a", 50, 1), at("a", 90, 2), true, ""},
		"written since from an older spec":        {bounds{}, at("a", 50, 3), at("a", 90, 2), false, ledger.Reverted},
		"written since, and surely lost":          {known, at("a", 60, 0), at("a", 90, 0), true, ledger.Reverted},
		"the same in a cache that may be current": {known, at("a", 60, 0), at("a", 90, 0), false, ""},
		"the same with no bounds":                 {bounds{}, at("a", 60, 0), at("a", 90, 0), true, ""},
	} {
		if got := c.bounds.fate(c.held, c.stored, c.frozen); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestBoundsTrustOnlyWhatIsBelowEveryLoss(t *testing.T) {
	wentBack := ledger.Evidence{Kind: consistency.ObjectWentBack, Recorded: at("a", 80, 0).Sighting, Found: at("a", 30, 0).Sighting}
	disagrees := ledger.Evidence{Kind: consistency.CacheDisagrees, Recorded: at("a", 80, 0).Sighting}
	listed := ledger.Evidence{Kind: consistency.RevisionWentBack, Recorded: at("", 80, 0).Sighting, Found: at("", 45, 0).Sighting}
	losses := []ledger.Loss{{Fate: ledger.Vanished, Recorded: at("b", 50, 0).Sighting}, {Fate: ledger.Reverted, Recorded: at("c", 60, 0).Sighting}}
	for name, c := range map[string]struct {
		incident ledger.Incident
		want     bounds
	}{
		"an object":               {ledger.Incident{Evidence: wentBack, Survived: 40}, bounds{40, 80}},
		"and the survey's losses": {ledger.Incident{Evidence: wentBack, Survived: 40, Lost: losses}, bounds{40, 60}},
		"a list":                  {ledger.Incident{Evidence: listed, Survived: 40}, bounds{40, 46}},
		"overtaken":               {ledger.Incident{Evidence: disagrees, Survived: 95}, bounds{}},
		"a wipe":                  {ledger.Incident{Evidence: ledger.Evidence{Kind: consistency.ClusterReplaced}, Survived: 40}, bounds{}},
	} {
		if got := boundsOf(c.incident); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
