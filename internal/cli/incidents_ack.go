package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// ackAccountTimeout bounds the look at what is left, after the fence has been lifted.
const ackAccountTimeout = 10 * time.Second

type ackFlags struct {
	remote        remoteFlags
	all           bool
	allowPoisoned bool
	restart       bool
}

func newAckCommand() *cobra.Command {
	var flags ackFlags
	cmd := &cobra.Command{
		Use:   "ack ID|--all",
		Short: "Accept storage as it is, and lift the fence",
		Long: `Accept storage as it is, and lift the fence. Controllers then list again and act on what they find,
so first put back whatever they must not see missing. It prints what is still to do.
Acknowledging twice is harmless, and can add --restart or --allow-poisoned.`,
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
	cmd.Flags().BoolVar(&flags.restart, "restart", false, "refuse old processes' renewals of leader-election Leases, so that they exit and start afresh")
	return cmd
}

func (f *ackFlags) ackAll(cmd *cobra.Command, all incidents) (err error) {
	pending := all.where(func(l located) bool {
		// The first "ack --all" is how people learn that they need --allow-poisoned or --restart.
		ack := l.GetAcknowledgement()
		return l.GetOpen() || f.allowPoisoned && len(l.GetPoisoned()) > 0 && !ack.GetAllowPoisoned() ||
			f.restart && !ack.GetRestart() && l.hasOldLeaders(cmd.Context())
	})
	if len(pending) == 0 {
		return formatTable.print(cmd.OutOrStdout(), nil, func(p *page) { p.linef("No incident is open.") })
	}
	return f.ack(cmd, pending...)
}

// hasOldLeaders reports whether --restart would change anything.
func (l located) hasOldLeaders(ctx context.Context) bool {
	account, _ := l.account(ctx)
	return slices.ContainsFunc(account.GetOldProcesses(), func(p *pawlv1.OldProcess) bool { return len(p.GetLeases()) > 0 })
}

// ack lifts every fence before it asks what is left, which takes longer.
func (f *ackFlags) ack(cmd *cobra.Command, pending ...located) (err error) {
	var done []located
	for _, l := range pending {
		failure := f.ackOne(cmd, l)
		if err = errors.Join(err, failure); failure == nil {
			done = append(done, l)
		}
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), ackAccountTimeout)
	defer cancel()
	accounts, failures := make([]*pawlv1.Incident, len(done)), make([]error, len(done))
	var asking sync.WaitGroup
	for i, l := range done {
		asking.Go(func() { accounts[i], failures[i] = l.account(ctx) })
	}
	asking.Wait()
	for i, l := range done {
		if failures[i] != nil {
			notef(cmd, "warning: cannot tell what is left to do (%v); run \"pawl incidents show %d\"", failures[i], l.GetId())
			continue
		}
		err = errors.Join(err, formatTable.print(cmd.OutOrStdout(), nil, func(p *page) {
			printSteps(p, fmt.Sprintf("Still to do for incident %d (%s)", l.GetId(), l.at.name), accounts[i])
		}))
	}
	return err
}

func (f *ackFlags) ackOne(cmd *cobra.Command, l located) error {
	request := &pawlv1.AcknowledgeIncidentRequest{Id: l.GetId(), AllowPoisoned: f.allowPoisoned, Restart: f.restart}
	response, err := l.at.AcknowledgeIncident(cmd.Context(), request)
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
	if f.restart && !response.GetIncident().GetAcknowledgement().GetRestart() {
		return errors.Join(err, fmt.Errorf("the pawl at %s is too old to know --restart; restart the controllers yourself", l.at.name))
	}
	return err
}
