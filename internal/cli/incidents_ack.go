package cli

import (
	"errors"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

type ackFlags struct {
	remote        remoteFlags
	all           bool
	allowPoisoned bool
}

func newAckCommand() *cobra.Command {
	var flags ackFlags
	cmd := &cobra.Command{
		Use:   "ack ID|--all",
		Short: "Accept storage as it is, and lift the fence",
		Long: `Accept storage as it is, and lift the fence. Controllers then list again and act on what they find,
so first put back whatever they must not see missing. Acknowledging twice is harmless.`,
		Args:              argCount(0, 1),
		ValidArgsFunction: completeIncident(&flags.remote),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case flags.all == (len(args) == 1):
				return usageErrorf("give either an incident's ID or --all; see \"pawl incidents list\"")
			case flags.all:
				return withIncidents(cmd.Context(), &flags.remote, func(all incidents) error { return flags.ackAll(cmd, all) })
			}
			return withIncident(cmd.Context(), &flags.remote, args[0], func(l located) error { return flags.ack(cmd, l) })
		},
	}
	flags.remote.addFlags(cmd)
	cmd.Flags().BoolVar(&flags.all, "all", false, "acknowledge every open incident")
	cmd.Flags().BoolVar(&flags.allowPoisoned, "allow-poisoned", false, "let poisoned apiservers serve, unprotected, while none is clean")
	return cmd
}

func (f *ackFlags) ackAll(cmd *cobra.Command, all incidents) (err error) {
	pending := all.where(func(l located) bool {
		// The first "ack --all" is how people learn that they need --allow-poisoned.
		return l.GetOpen() || f.allowPoisoned && len(l.GetPoisoned()) > 0 && !l.GetAcknowledgement().GetAllowPoisoned()
	})
	if len(pending) == 0 {
		return formatTable.print(cmd.OutOrStdout(), nil, func(p *page) { p.linef("No incident is open.") })
	}
	for _, l := range pending {
		err = errors.Join(err, f.ack(cmd, l))
	}
	return err
}

func (f *ackFlags) ack(cmd *cobra.Command, l located) error {
	response, err := l.at.AcknowledgeIncident(cmd.Context(), &pawlv1.AcknowledgeIncidentRequest{Id: l.GetId(), AllowPoisoned: f.allowPoisoned})
	if err != nil {
		return l.at.explain(err)
	}
	done := "acknowledged"
	if !l.GetOpen() {
		done = "was already acknowledged"
	}
	err = formatTable.print(cmd.OutOrStdout(), nil, func(p *page) { p.linef("Incident %d %s (%s, %s).", l.GetId(), done, l.GetDomain(), l.at.name) })
	for _, warning := range response.GetWarnings() {
		notef(cmd, "warning: %s", warning)
	}
	return err
}
