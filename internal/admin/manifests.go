package admin

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const (
	// maxExportBytes bounds an export that is one answer.
	maxExportBytes = 64 << 20
	// rescuePatience is how long an export waits for a rescue that nothing delays.
	rescuePatience = 10 * time.Second
)

func (s *service) ExportManifests(ctx context.Context, request *pawlv1.ExportManifestsRequest) (*pawlv1.ExportManifestsResponse, error) {
	incident, err := s.rescued(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	response := &pawlv1.ExportManifestsResponse{}
	options := manifests.ExportOptions{All: true, MaxBytes: maxExportBytes, MayGet: s.callerMayGet}
	summary, err := s.manifests.Export(ctx, incident, options, func(manifest []byte) error {
		response.Manifests = append(response.Manifests, string(manifest))
		return nil
	})
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	response.Warnings, response.Partial = slices.Concat(summary.Lacks, summary.Notes), len(summary.Lacks) > 0
	return response, nil
}

func (s *service) StreamManifests(request *pawlv1.StreamManifestsRequest, stream grpc.ServerStreamingServer[pawlv1.StreamManifestsResponse]) error {
	if request.GetStep() > uint32(manifests.Rest) {
		return invalid("step", "give 1 or 2, or 0 for both")
	}
	incident, err := s.rescued(stream.Context(), request.GetId())
	if err != nil {
		return err
	}
	// The reviews all come first, and may take longer than a client waits in silence. Do runs one function at a time.
	working := rate.Sometimes{Interval: time.Second}
	mayGet := func(ctx context.Context, o manifests.Object) (bool, error) {
		working.Do(func() { _ = stream.Send(&pawlv1.StreamManifestsResponse{}) }) // A failure ends ctx.
		return s.callerMayGet(ctx, o)
	}
	if err := StreamManifests(stream.Context(), s.manifests, incident, request, mayGet, stream.Send); err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	return nil
}

// StreamManifests sends an incident's lost objects, as far as mayGet allows, and then the summary. A nil mayGet allows all.
func StreamManifests(
	ctx context.Context, store manifests.Store, incident ledger.Incident, request *pawlv1.StreamManifestsRequest,
	mayGet func(context.Context, manifests.Object) (bool, error), send func(*pawlv1.StreamManifestsResponse) error,
) error {
	options := manifests.ExportOptions{All: request.GetAll(), Step: manifests.Step(request.GetStep()), MayGet: mayGet}
	summary, err := store.Export(ctx, incident, options, func(manifest []byte) error {
		return send(&pawlv1.StreamManifestsResponse{Manifest: manifest})
	})
	if err != nil {
		return err
	}
	last := &pawlv1.StreamManifestsResponse{Summary: &pawlv1.ManifestsSummary{
		Lacks: summary.Lacks, Notes: summary.Notes, Definitions: summary.Definitions, Large: summary.Large,
	}}
	repairStrings(last)
	return send(last)
}

func (s *service) callerMayGet(ctx context.Context, o manifests.Object) (bool, error) {
	return s.backend.MayGet(ctx, callerOf(ctx).token, o)
}

// rescued returns an incident after a short wait for its survey and its rescue.
func (s *service) rescued(ctx context.Context, id uint64) (ledger.Incident, error) {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(rescuePatience); ; {
		incident, err := s.incident(ctx, id)
		if err != nil {
			return incident, err
		}
		progress, err := s.manifests.Progress(incident)
		settled := err != nil || progress.Delay != "" || progress.Over && (incident.Surveyed || !incident.Open())
		if settled || time.Now().After(deadline) {
			return incident, nil // The export says what it lacks.
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return incident, status.FromContextError(ctx.Err()).Err()
		}
	}
}
