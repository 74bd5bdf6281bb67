package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// pageWidth is about where a long list of names is wrapped.
const pageWidth = 116

func newShowCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Say what happened, what was lost and what is left to do",
		Long: `Say what happened, what was lost and what is left to do. pawl checks storage and the apiservers each time,
for up to half of --request-timeout, and says what it could not check.`,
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

func (l located) account(ctx context.Context) (*pawlv1.Incident, error) {
	response, err := l.at.GetIncident(ctx, &pawlv1.GetIncidentRequest{Id: l.GetId()})
	if err != nil {
		return nil, l.at.explain(err)
	}
	return response.GetIncident(), nil
}

func (l located) print(ctx context.Context, w io.Writer, output format) error {
	account, err := l.account(ctx)
	if err != nil {
		return err
	}
	return output.print(w, item{l.at.name, account}, func(p *page) { printAccount(p, account) })
}

// printAccount ends with what to do, which a long list of losses would otherwise scroll away.
func printAccount(p *page, i *pawlv1.Incident) {
	p.linef("Incident %d: %s.", i.GetId(), i.GetSummary())
	paragraph(p, "When", when(i)...)
	paragraph(p, "The time that storage went back to", restorePoint(i.GetRestorePoint())...)
	paragraph(p, "How pawl knows", i.GetEvidence().GetDescription()+".")
	printLosses(p, i)
	paragraph(p, "Where this account is partial", i.GetGaps()...)
	paragraph(p, "What pawl was watching", coverage(i.GetCoverage())...)
	paragraph(p, "Sessions affected", i.GetSessions()...)
	printApiservers(p, i)
	printRescue(p, i.GetRescue())
	printRestarts(p, i.GetOldProcesses())
	paragraph(p, "What pawl could not check just now", i.GetUnchecked()...)
	printSteps(p, "What to do next", i)
}

func printSteps(p *page, heading string, i *pawlv1.Incident) {
	steps := make([]string, len(i.GetNextSteps()))
	for n, step := range i.GetNextSteps() {
		steps[n] = fmt.Sprintf("%d. %s", n+1, step)
	}
	if len(steps) == 0 {
		steps = []string{"Nothing that pawl knows of."}
	}
	paragraph(p, heading, steps...)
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
	if ack.GetRestart() {
		lines = append(lines, "Old processes may not renew their leader-election Leases.")
	}
	if release := i.GetRelease(); release != nil {
		lines = append(lines, fmt.Sprintf("Old processes were released by %s at %s.", release.GetBy(), moment(release.GetTime())))
	}
	return lines
}

func restorePoint(point *pawlv1.RestorePoint) (lines []string) {
	if point == nil {
		return nil
	}
	if point.GetAfter() == nil {
		lines = append(lines, "pawl cannot tell how early it may be.")
	}
	for _, side := range []struct {
		word  string
		bound *pawlv1.Bound
		// Rounding to seconds must not make a bound tighter.
		round time.Duration
	}{
		{"After", point.GetAfter(), 0},
		{"Before", point.GetBefore(), time.Second - 1},
		{"Probably before", point.GetProbablyBefore(), time.Second - 1},
	} {
		if b := side.bound; b != nil {
			lines = append(lines, fmt.Sprintf("%s %s, when %s.", side.word, moment(timestamppb.New(b.GetTime().AsTime().Add(side.round))), b.GetBasis()))
		}
	}
	return lines
}

func coverage(c *pawlv1.Coverage) []string {
	if c == nil {
		return nil
	}
	lines := slices.Concat(wrapped("Watched:", c.GetWatched()), wrapped("Watched in part:", c.GetPartlyWatched()))
	switch {
	case len(lines) == 0:
		return []string{"pawl knows of no watch that was open. Of any resource, it knows only what clients had read or written."}
	case len(c.GetUnwatched()) == 0:
		return append(lines, "Of any other resource, pawl knows only what clients had read or written.")
	}
	return append(lines, wrapped("Not watched, so known only as far as clients had read or written them:", c.GetUnwatched())...)
}

// wrapped lays out a list after a label, unless it is empty.
func wrapped(label string, names []string) (lines []string) {
	if len(names) == 0 {
		return nil
	}
	line := label
	for n, name := range names {
		if len(line)+len(name) > pageWidth {
			lines, line = append(lines, line), " "
		}
		if line += " " + name; n < len(names)-1 {
			line += ","
		}
	}
	return append(lines, line)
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
