package admin

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const concurrentReviews = 8

func (s *service) ExportManifests(ctx context.Context, request *pawlv1.ExportManifestsRequest) (*pawlv1.ExportManifestsResponse, error) {
	incident, err := s.incident(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	export, err := Export(ctx, s.manifests, incident, func(ctx context.Context, o manifests.Object) (bool, error) {
		return s.backend.MayGet(ctx, callerOf(ctx).token, o)
	})
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return export, nil
}

// Export gives the stored copies of an incident's lost objects, as far as mayGet allows, and says what is left out.
func Export(
	ctx context.Context, store manifests.Store, incident ledger.Incident, mayGet func(context.Context, manifests.Object) (bool, error),
) (*pawlv1.ExportManifestsResponse, error) {
	objects, err := store.Load(manifests.Incident{Domain: incident.Domain, Opened: incident.Opened})
	if err != nil {
		return nil, err
	}
	allowed := make([]bool, len(objects))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(concurrentReviews)
	for i, object := range objects {
		reviews.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				allowed[i], err = mayGet(ctx, object)
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, fmt.Errorf("cannot check which objects you may read: %w; try again, or use the owner token", err)
	}
	export := &pawlv1.ExportManifestsResponse{}
	for i, object := range objects {
		if allowed[i] {
			export.Manifests = append(export.Manifests, string(object.Manifest))
		}
	}
	export.Warnings = omissions(incident, len(objects), len(export.Manifests))
	return export, nil
}

func omissions(incident ledger.Incident, stored, exported int) (warnings []string) {
	lost := 0
	for _, loss := range incident.Lost {
		if loss.Fate != ledger.Resurrected {
			lost++
		}
	}
	if !incident.Surveyed {
		warnings = append(warnings, "pawl has not finished comparing its records with storage, so more may have been lost")
	}
	if lost > stored {
		warnings = append(warnings, fmt.Sprintf("pawl has no copy of %d of the %d lost objects: it keeps only what it had cached, and never Secrets", lost-stored, lost))
	}
	if stored > exported {
		warnings = append(warnings, fmt.Sprintf("%d of the %d copies are left out because you may not get those objects", stored-exported, stored))
	}
	return warnings
}
