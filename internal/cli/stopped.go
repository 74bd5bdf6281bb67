package cli

import (
	"context"
	"errors"
	"os/user"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

// connectWithLedgers also finds the ledgers of pawls that have stopped, since "pawl run" may end with its incident open.
func (f *remoteFlags) connectWithLedgers(ctx context.Context) (targets, error) {
	if f.server != "" || f.pods != (podFlags{}) {
		return f.connect(ctx)
	}
	state, err := f.state.locate()
	if err != nil {
		return nil, err
	}
	if state.dir == nil {
		return nil, state.notRunning()
	}
	paths, err := state.dir.Ledgers()
	if err != nil {
		return nil, err
	}
	ts, err := f.connectToLocal(state)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if !slices.ContainsFunc(state.running, func(r statedir.Record) bool { return r.Ledger == filepath.Base(path) }) {
			ts = append(ts, target{StatusServiceClient: stoppedPawl{path: path}, name: filepath.Base(path)})
		}
	}
	if len(ts) == 0 {
		return nil, state.notRunning()
	}
	return ts, nil
}

// stoppedPawl answers the calls about incidents and for the report, and no others, from the state directory.
type stoppedPawl struct {
	pawlv1.StatusServiceClient
	path string
}

// inLedger holds the ledger only for one call, so that a pawl can start while a person reads.
func inLedger[T any](path string, use func(*ledger.File) (T, error)) (result T, err error) {
	file, err := ledger.Open(path)
	if err != nil {
		return result, err
	}
	result, err = use(file)
	return result, errors.Join(err, file.Close())
}

func (s stoppedPawl) incidents(ctx context.Context) ([]ledger.Incident, error) {
	return inLedger(s.path, func(file *ledger.File) ([]ledger.Incident, error) { return file.Incidents(ctx) })
}

func (s stoppedPawl) ListIncidents(ctx context.Context, _ *pawlv1.ListIncidentsRequest, _ ...grpc.CallOption) (*pawlv1.ListIncidentsResponse, error) {
	incidents, err := s.incidents(ctx)
	return &pawlv1.ListIncidentsResponse{Incidents: admin.Summarize(incidents...)}, err
}

func (s stoppedPawl) GetReport(_ context.Context, request *pawlv1.GetReportRequest, _ ...grpc.CallOption) (*pawlv1.GetReportResponse, error) {
	since, err := admin.ReportStart(request)
	if err != nil {
		return nil, err
	}
	report := findings.Beside(s.path).Read(since)
	report.NextSteps = findings.Advise(report, findings.Settings{})
	return &pawlv1.GetReportResponse{Report: report}, nil
}

func (s stoppedPawl) incident(ctx context.Context, id uint64) (ledger.Incident, error) {
	incidents, err := s.incidents(ctx)
	if err != nil {
		return ledger.Incident{}, err
	}
	return ledger.Find(incidents, id)
}

func (s stoppedPawl) GetIncident(ctx context.Context, request *pawlv1.GetIncidentRequest, _ ...grpc.CallOption) (*pawlv1.GetIncidentResponse, error) {
	incidents, err := s.incidents(ctx)
	if err != nil {
		return nil, err
	}
	incident, err := ledger.Find(incidents, request.GetId())
	if err != nil {
		return nil, err
	}
	return &pawlv1.GetIncidentResponse{Incident: admin.StoredAccount(manifests.In(filepath.Dir(s.path)), incident, incidents)}, nil
}

func (s stoppedPawl) AcknowledgeIncident(
	ctx context.Context, request *pawlv1.AcknowledgeIncidentRequest, _ ...grpc.CallOption,
) (*pawlv1.AcknowledgeIncidentResponse, error) {
	ack := ledger.Ack{Time: time.Now().UTC(), By: localUser(), AllowPoisoned: request.GetAllowPoisoned(), Restart: request.GetRestart()}
	incident, err := inLedger(s.path, func(file *ledger.File) (ledger.Incident, error) {
		return ledger.Acknowledge(ctx, file, request.GetId(), ack)
	})
	return &pawlv1.AcknowledgeIncidentResponse{Incident: admin.Summarize(incident)[0]}, err
}

// localUser names whoever changes a ledger directly.
func localUser() string {
	if me, err := user.Current(); err == nil {
		return "the local user " + me.Username
	}
	return "a local user"
}
