package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func newIncidentsCommand() *cobra.Command {
	group := newGroup("incidents", "Read and acknowledge the rollbacks that pawl has found",
		newListCommand(), newShowCommand(), newExportCommand(), newAckCommand(), newReleaseCommand())
	group.Long = `Read and acknowledge the rollbacks that pawl has found, also in the ledgers of pawls that have stopped.
Where several pawls have an incident of one ID, write ID@PAWL, with the name that "pawl incidents list" gives.`
	return group
}

func newListCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List incidents",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withIncidents(cmd.Context(), &remote, func(all incidents) error {
				header := []string{"ID", "DOMAIN", "STATE", "AGE", "LOSSES", "EVIDENCE"}
				return printMerged(cmd.OutOrStdout(), output, "incidents", all.lists, header, incidentRow)
			})
		},
	}
	remote.addFlags(cmd)
	output.addFlag(cmd)
	return cmd
}

func incidentRow(i *pawlv1.Incident) []string {
	state := "acknowledged"
	if i.GetOpen() {
		state = "open"
	}
	return []string{number(i.GetId()), i.GetDomain(), state, age(i.GetOpened()), number(uint64(i.GetLossCount())), i.GetEvidence().GetKind()}
}

// incidents are those of all the pawls that answered.
type incidents struct {
	targets targets
	lists   []answer[[]*pawlv1.Incident]
}

// located is an incident, without its losses, and the pawl that has it.
type located struct {
	*pawlv1.Incident
	at target
}

func listIncidents(ctx context.Context, t target) ([]*pawlv1.Incident, error) {
	response, err := t.ListIncidents(ctx, &pawlv1.ListIncidentsRequest{})
	return response.GetIncidents(), err
}

// withIncidents goes on if any pawl answers, and then still reports those that did not.
func withIncidents(ctx context.Context, remote *remoteFlags, use func(incidents) error) error {
	ts, err := remote.connectWithLedgers(ctx)
	if err != nil {
		return err
	}
	defer ts.close()
	lists, err := ask(ctx, ts, listIncidents)
	if len(lists) == 0 {
		return err
	}
	return errors.Join(err, use(incidents{targets: ts, lists: lists}))
}

func (all incidents) where(match func(located) bool) (found []located) {
	for _, list := range all.lists {
		at := all.targets[slices.IndexFunc(all.targets, func(t target) bool { return t.name == list.from })]
		for _, incident := range list.value {
			if l := (located{incident, at}); match(l) {
				found = append(found, l)
			}
		}
	}
	return found
}

// named finds the one incident that ID or ID@PAWL names. Each ledger counts from 1, so of several with that ID it takes
// the only open one, and otherwise does not guess.
func (all incidents) named(name string) (located, error) {
	digits, from, _ := strings.Cut(name, "@")
	id, err := strconv.ParseUint(digits, 10, 64)
	found := all.where(func(l located) bool { return err == nil && l.GetId() == id && (from == "" || l.at.name == from) })
	open := slices.DeleteFunc(slices.Clone(found), func(l located) bool { return !l.GetOpen() })
	switch {
	case len(found) == 0:
		return located{}, fmt.Errorf("there is no incident %q; see \"pawl incidents list\"", name)
	case len(found) == 1:
		return found[0], nil
	case len(open) == 1:
		return open[0], nil
	}
	names := make([]string, len(found))
	for i, l := range found {
		names[i] = l.fullName()
	}
	return located{}, fmt.Errorf("several pawls have an incident %d; name one of %s", id, strings.Join(names, ", "))
}

func (l located) fullName() string { return number(l.GetId()) + "@" + l.at.name }

// withIncident finds the incident that a command's argument names.
func withIncident(ctx context.Context, remote *remoteFlags, name string, use func(located) error) error {
	return withIncidents(ctx, remote, func(all incidents) error {
		incident, err := all.named(name)
		if err != nil {
			return err
		}
		return use(incident)
	})
}

func completeIncident(remote *remoteFlags) cobra.CompletionFunc {
	return completeWith(func(ctx context.Context, _ string) (names []string) {
		_ = withIncidents(ctx, remote, func(all incidents) error {
			for _, l := range all.where(func(located) bool { return true }) {
				name := number(l.GetId())
				if len(all.lists) > 1 {
					name = l.fullName()
				}
				names = append(names, name)
			}
			return nil
		})
		return names
	})
}
