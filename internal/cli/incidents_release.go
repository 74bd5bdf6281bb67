package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func newReleaseCommand() *cobra.Command {
	var remote remoteFlags
	cmd := &cobra.Command{
		Use:   "release ID",
		Short: "Let old processes delete what the restore brought back",
		Long: `Let the processes that ran through a rollback delete what the restore brought back, without a restart.
They may remember the lost history, so restarting them is safer. Releasing twice is harmless.`,
		Args:              argCount(1, 1),
		ValidArgsFunction: completeIncident(&remote),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withIncident(cmd.Context(), &remote, args[0], func(l located) error { return release(cmd, l) })
		},
	}
	remote.addFlags(cmd)
	return cmd
}

func release(cmd *cobra.Command, l located) error {
	if _, err := l.at.ReleaseIncident(cmd.Context(), &pawlv1.ReleaseIncidentRequest{Id: l.GetId()}); err != nil {
		return l.at.explain(err)
	}
	return formatTable.print(cmd.OutOrStdout(), nil, func(p *page) {
		if earlier := l.GetRelease(); earlier != nil {
			p.linef("Incident %d was already released by %s, %s ago.", l.GetId(), earlier.GetBy(), age(earlier.GetTime()))
		} else {
			p.linef("Incident %d released (%s, %s). Old processes may delete what the restore brought back.", l.GetId(), l.GetDomain(), l.at.name)
		}
	})
}

func (s stoppedPawl) ReleaseIncident(
	ctx context.Context, request *pawlv1.ReleaseIncidentRequest, _ ...grpc.CallOption,
) (*pawlv1.ReleaseIncidentResponse, error) {
	incident, err := s.incident(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if incident, err = incident.ReleasedBy(localUser()); err != nil {
		return nil, err
	}
	incident, err = inLedger(s.path, func(file *ledger.File) (ledger.Incident, error) { return file.Merge(ctx, incident) })
	return &pawlv1.ReleaseIncidentResponse{Incident: admin.Summarize(incident)[0]}, err
}
