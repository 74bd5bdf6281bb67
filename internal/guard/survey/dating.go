package survey

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// maxDated is how many surviving objects a survey reads for the time of their last write.
	maxDated       = 4
	datingPatience = 2 * time.Second
)

// bounds dates the state that storage holds now. Findings are newest first. What cannot be read in time is left out.
func (s *Survey) bounds(ctx context.Context, findings []finding, survived consistency.Revision) []ledger.Bound {
	if kind := s.Incident.Evidence.Kind; kind == consistency.ClusterReplaced || kind == consistency.StorageDiverged {
		return nil // This is not an earlier state of the same history.
	}
	ctx, cancel := context.WithTimeout(ctx, datingPatience)
	defer cancel()
	bounds := slices.Concat(s.heartbeatBounds(ctx), sightingBounds(s.Incident.Evidence, findings, survived))
	// What a rollback left, or wrote over with an older version, was written before the backup was taken.
	left := map[bool]int{true: maxDated, false: maxDated}
	for _, f := range findings {
		intact := f.State == ledger.Live && f.got.Sighting == f.Sighting && f.Revision <= survived
		if (intact || consistency.JudgeGet(f.Sighting, f.got.Sighting) != "") && left[intact] > 0 {
			left[intact]--
			bounds = append(bounds, s.writeBound(ctx, f)...)
		}
	}
	return bounds
}

func (s *Survey) heartbeatBounds(ctx context.Context) (bounds []ledger.Bound) {
	if !s.Heartbeat.Exists() {
		return nil
	}
	var found Heartbeat
	got := s.get(ctx, s.Heartbeat.Ref, apiclient.Whole, &found)
	renewed := found.renewed() // Zero if the backup is older than the heartbeat.
	switch {
	case got.Outcome != rules.Answered:
		return nil
	case found.UID == "":
	case found.Sighting().Revision > s.Heartbeat.Revision || renewed.IsZero():
		return nil // Somebody else wrote it.
	default:
		bounds = append(bounds, ledger.Bound{Side: ledger.After, Time: renewed, Basis: "pawl wrote the last heartbeat that survived"})
	}
	if next, ok := rules.NextBeat(s.Beats, renewed); ok {
		bounds = append(bounds, ledger.Bound{Side: ledger.Before, Time: next, Basis: "pawl had written a heartbeat that was lost"})
	}
	return bounds
}

// sightingBounds are the first times at which pawl saw a revision that is surely lost, and an object that is gone.
func sightingBounds(evidence ledger.Evidence, findings []finding, survived consistency.Revision) (bounds []ledger.Bound) {
	lost := consistency.Revision(math.MaxInt64) // This revision is lost, and with it every higher one.
	switch evidence.Kind {
	case consistency.RevisionWentBack:
		lost = evidence.Found.Revision + 1
	case consistency.ObjectWentBack, consistency.HeartbeatWentBack:
		lost = evidence.Recorded.Revision
	default:
	}
	for _, f := range findings {
		if consistency.JudgeGet(f.Sighting, f.got.Sighting) != "" {
			lost = min(lost, f.Revision)
		}
	}
	var surely, probably inventory.Record
	for _, f := range findings {
		first := &surely
		if f.Revision < lost {
			first = &probably
		}
		counts := f.Revision >= lost || f.fate() == ledger.Vanished && f.Revision > survived
		if counts && f.Noted != 0 && (first.Noted == 0 || f.Noted < first.Noted) {
			*first = f.Record
		}
	}
	add := func(side ledger.Side, r inventory.Record, basis string) {
		if r.Noted != 0 {
			bounds = append(bounds, ledger.Bound{Side: side, Time: time.UnixMilli(r.Noted).UTC(), Basis: fmt.Sprintf(basis, r.Key)})
		}
	}
	add(ledger.Before, surely, "pawl saw a lost change of %s")
	add(ledger.ProbablyBefore, probably, "pawl saw %s, which vanished")
	return bounds
}

// writeBound is the time of the last write that an object still shows. When pawl saw it would not do: a list shows
// objects long after they were written.
func (s *Survey) writeBound(ctx context.Context, f finding) []ledger.Bound {
	var object metav1.PartialObjectMetadata
	if s.get(ctx, f.Ref, apiclient.Metadata, &object); object.ResourceVersion != f.got.Revision.String() {
		return nil
	}
	written := object.CreationTimestamp.Time
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Time.After(written) {
			written = entry.Time.Time
		}
	}
	if written.IsZero() {
		return nil
	}
	return []ledger.Bound{{Side: ledger.After, Time: written.UTC(), Basis: fmt.Sprintf("an apiserver made a write of %s that survived", f.Key)}}
}
