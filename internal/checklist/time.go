package checklist

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// CreationBound is what the copy of a vanished object says of the time that storage went back to.
func CreationBound(key ledger.Key, content []byte) (ledger.Bound, bool) {
	object, err := parse(content)
	created := object.Metadata.CreationTimestamp
	return ledger.Bound{
		Side: ledger.ProbablyBefore, Time: created.Add(time.Second).UTC(), // The stamp is cut to seconds.
		Basis: fmt.Sprintf("an apiserver had created %s, which vanished", key),
	}, err == nil && !created.IsZero()
}

// before is the earliest time by which the state that storage went back to had surely passed.
func before(incident ledger.Incident) ledger.Bound {
	earliest := ledger.Bound{Side: ledger.Before, Time: incident.Opened, Basis: "pawl found the rollback"}
	for _, b := range incident.Bounds {
		if b.Side == ledger.Before && b.Time.Before(earliest.Time) {
			earliest = b
		}
	}
	return earliest
}

// restorePoint takes the tightest bounds that agree. An upper bound is by pawl's own clock and outranks the others, which
// may come from a write made after the rollback, from a plain deletion, or from a clock that is wrong.
func restorePoint(incident ledger.Incident, more []ledger.Bound) *pawlv1.RestorePoint {
	if kind := incident.Evidence.Kind; kind == consistency.ClusterReplaced || kind == consistency.StorageDiverged {
		return nil
	}
	bounds := slices.Concat(incident.Bounds, more)
	slices.SortStableFunc(bounds, func(a, b ledger.Bound) int { return a.Time.Compare(b.Time) })
	upper := before(incident)
	point := &pawlv1.RestorePoint{Before: describeBound(upper)}
	for _, b := range bounds {
		switch {
		case !b.Time.Before(upper.Time):
		case b.Side == ledger.After:
			point.After, point.ProbablyBefore = describeBound(b), nil
		case b.Side == ledger.ProbablyBefore && point.GetProbablyBefore() == nil && b.Time.After(point.GetAfter().GetTime().AsTime()):
			point.ProbablyBefore = describeBound(b)
		}
	}
	return point
}

func describeBound(b ledger.Bound) *pawlv1.Bound {
	return &pawlv1.Bound{Time: timestamppb.New(b.Time), Basis: b.Basis}
}
