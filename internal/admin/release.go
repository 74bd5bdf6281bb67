package admin

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func (s *service) ReleaseIncident(ctx context.Context, request *pawlv1.ReleaseIncidentRequest) (*pawlv1.ReleaseIncidentResponse, error) {
	if request.GetId() == 0 {
		return nil, errNoID
	}
	incident, err := s.incidents.Release(ctx, request.GetId(), callerOf(ctx).user)
	switch {
	case errors.Is(err, ledger.ErrOpen):
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	case err != nil:
		return nil, incidentError(err)
	}
	return &pawlv1.ReleaseIncidentResponse{Incident: Summarize(incident)[0]}, nil
}
