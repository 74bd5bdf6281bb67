package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Incidents are those that the guard knows. An unknown id is ledger.ErrUnknownIncident.
type Incidents interface {
	Incidents() []ledger.Incident
	Incident(ctx context.Context, id uint64) (ledger.Incident, error)
	// Acknowledge also returns warnings for the person who asked.
	Acknowledge(ctx context.Context, id uint64, ack ledger.Ack) (ledger.Incident, []string, error)
	// Release returns ledger.ErrOpen for an incident that is not acknowledged.
	Release(ctx context.Context, id uint64, by string) (ledger.Incident, error)
}

var errNoID = invalid("id", "is required")

func (s *service) ListIncidents(context.Context, *pawlv1.ListIncidentsRequest) (*pawlv1.ListIncidentsResponse, error) {
	return &pawlv1.ListIncidentsResponse{Incidents: Summarize(s.incidents.Incidents()...)}, nil
}

func (s *service) GetIncident(ctx context.Context, request *pawlv1.GetIncidentRequest) (*pawlv1.GetIncidentResponse, error) {
	incident, err := s.incident(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return &pawlv1.GetIncidentResponse{Incident: s.account(ctx, incident)}, nil
}

func (s *service) AcknowledgeIncident(ctx context.Context, request *pawlv1.AcknowledgeIncidentRequest) (*pawlv1.AcknowledgeIncidentResponse, error) {
	if request.GetId() == 0 {
		return nil, errNoID
	}
	ack := ledger.Ack{By: callerOf(ctx).user, AllowPoisoned: request.GetAllowPoisoned(), Restart: request.GetRestart()}
	incident, warnings, err := s.incidents.Acknowledge(ctx, request.GetId(), ack)
	if err != nil {
		return nil, incidentError(err)
	}
	return &pawlv1.AcknowledgeIncidentResponse{Incident: Summarize(incident)[0], Warnings: warnings}, nil
}

func (s *service) incident(ctx context.Context, id uint64) (ledger.Incident, error) {
	if id == 0 {
		return ledger.Incident{}, errNoID
	}
	incident, err := s.incidents.Incident(ctx, id)
	return incident, incidentError(err)
}

func incidentError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ledger.ErrUnknownIncident):
		return status.Error(codes.NotFound, err.Error())
	}
	return status.Error(codes.Unavailable, err.Error())
}

// Summarize leaves out the losses and the sessions, of which there may be thousands, and all that takes a look at the cluster.
func Summarize(incidents ...ledger.Incident) []*pawlv1.Incident {
	summaries := make([]*pawlv1.Incident, len(incidents))
	for n, i := range incidents {
		summaries[n] = &pawlv1.Incident{
			Id: i.ID, Domain: i.Domain, Open: i.Open(), Opened: Timestamp(i.Opened), LastGood: Timestamp(i.LastGood),
			Summary:   i.Extent(),
			Evidence:  &pawlv1.Evidence{Kind: string(i.Evidence.Kind), Upstream: i.Evidence.Upstream, Description: i.Evidence.String()},
			HighWater: uint64(i.HighWater), Survived: uint64(i.Survived), Surveyed: i.Surveyed, LossCount: uint32(len(i.Lost)),
			Gaps: slices.Clone(i.Gaps), Poisoned: slices.Clone(i.Poisoned),
			NextSteps: []string{fmt.Sprintf("Run \"pawl incidents show %d\" for what is left to do.", i.ID)},
		}
		if !i.Open() {
			summaries[n].Acknowledgement = &pawlv1.Acknowledgement{
				Time: Timestamp(i.Ack.Time), By: i.Ack.By, AllowPoisoned: i.Ack.AllowPoisoned, Restart: i.Ack.Restart,
			}
		}
		if !i.Released.Time.IsZero() {
			summaries[n].Release = &pawlv1.Release{Time: Timestamp(i.Released.Time), By: i.Released.By}
		}
	}
	return summaries
}
