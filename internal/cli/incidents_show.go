package cli

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func newShowCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	cmd := &cobra.Command{
		Use:               "show ID",
		Short:             "Say what happened, what was lost and what to do",
		Args:              argCount(1, 1),
		ValidArgsFunction: completeIncident(&remote),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withIncident(cmd.Context(), &remote, args[0], func(l located) error {
				return l.print(cmd.Context(), cmd.OutOrStdout(), output)
			})
		},
	}
	remote.addFlags(cmd)
	output.addFlag(cmd)
	return cmd
}

func (l located) print(ctx context.Context, w io.Writer, output format) error {
	response, err := l.at.GetIncident(ctx, &pawlv1.GetIncidentRequest{Id: l.GetId()})
	if err != nil {
		return l.at.explain(err)
	}
	return output.print(w, item{l.at.name, response.GetIncident()}, func(p *page) { printAccount(p, response.GetIncident()) })
}

// printAccount ends with what to do, which a long list of losses would otherwise scroll away.
func printAccount(p *page, i *pawlv1.Incident) {
	p.linef("Incident %d: %s.", i.GetId(), i.GetSummary())
	paragraph(p, "When", when(i)...)
	paragraph(p, "How pawl knows", i.GetEvidence().GetDescription()+".")
	printLosses(p, i)
	paragraph(p, "Where this account is partial", i.GetGaps()...)
	paragraph(p, "Sessions affected", i.GetSessions()...)
	paragraph(p, "Poisoned apiservers, to be restarted", i.GetPoisoned()...)
	steps := make([]string, len(i.GetNextSteps()))
	for n, step := range i.GetNextSteps() {
		steps[n] = fmt.Sprintf("%d. %s", n+1, step)
	}
	paragraph(p, "What to do next", steps...)
}

func when(i *pawlv1.Incident) []string {
	lines := []string{"No check had passed since pawl started, so it may have happened while pawl was not running."}
	if i.GetLastGood() != nil {
		lines = []string{"A check last passed at " + moment(i.GetLastGood()) + "."}
	}
	lines = append(lines, "pawl found the rollback at "+moment(i.GetOpened())+".")
	ack := i.GetAcknowledgement()
	if ack == nil {
		return append(lines, "The incident is open: nobody has acknowledged it.")
	}
	lines = append(lines, fmt.Sprintf("It was acknowledged by %s at %s.", ack.GetBy(), moment(ack.GetTime())))
	if ack.GetAllowPoisoned() {
		lines = append(lines, "Poisoned apiservers may serve, unprotected, while none is clean.")
	}
	return lines
}

func printLosses(p *page, i *pawlv1.Incident) {
	for _, fate := range []struct{ name, heading string }{
		{"vanished", "Objects that vanished"},
		{"reverted", "Objects that reverted to an earlier revision"},
		{"resurrected", "Deleted objects that came back"},
	} {
		var rows [][]string
		for _, loss := range i.GetLosses() {
			if loss.GetFate() == fate.name {
				rows = append(rows, []string{"  " + loss.GetResource(), path.Join(loss.GetNamespace(), loss.GetName()), change(loss)})
			}
		}
		if len(rows) > 0 {
			slices.SortFunc(rows, slices.Compare)
			p.blank()
			p.linef("%s (%d)", fate.heading, len(rows))
			p.table(nil, rows)
		}
	}
	switch {
	case !i.GetSurveyed():
		paragraph(p, "Losses are still unknown", "pawl has not finished comparing its records with storage; it goes on while it runs.")
	case len(i.GetLosses()) == 0:
		paragraph(p, "Losses", "None among the objects that pawl has a record of.")
	}
}

func change(loss *pawlv1.Loss) string {
	var parts []string
	if loss.GetRecordedRevision() > 0 {
		parts = append(parts, "last seen at revision "+number(loss.GetRecordedRevision()))
	}
	switch found := number(loss.GetFoundRevision()); {
	case loss.GetFoundRevision() == 0:
	case loss.GetFate() == "vanished":
		parts = append(parts, "another of its name is at revision "+found)
	default:
		parts = append(parts, "now at revision "+found)
	}
	return strings.Join(parts, ", ")
}

// paragraph writes indented lines under a heading, unless there are none.
func paragraph(p *page, heading string, lines ...string) {
	if len(lines) == 0 {
		return
	}
	p.blank()
	p.linef("%s", heading)
	for _, line := range lines {
		p.linef("  %s", line)
	}
}

func moment(t *timestamppb.Timestamp) string {
	return fmt.Sprintf("%s (%s ago)", t.AsTime().Format(time.RFC3339), age(t))
}
