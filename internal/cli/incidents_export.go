package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

type exportFlags struct {
	remote    remoteFlags
	output    format
	manifests bool
}

func newExportCommand() *cobra.Command {
	var flags exportFlags
	cmd := &cobra.Command{
		Use:   "export ID",
		Short: "Write an incident's account, or its lost objects, for a file",
		Example: `  pawl incidents export 3 > incident-3.json
  pawl incidents export 3 --manifests > lost.yaml`,
		Args:              argCount(1, 1),
		ValidArgsFunction: completeIncident(&flags.remote),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withIncident(cmd.Context(), &flags.remote, args[0], func(l located) error {
				if flags.manifests {
					return flags.printManifests(cmd, l)
				}
				return l.print(cmd.Context(), cmd.OutOrStdout(), flags.output)
			})
		},
	}
	flags.remote.addFlags(cmd)
	addChoice(cmd, &flags.output, "output", "o", "output format; yaml with --manifests", formatJSON, formatYAML)
	cmd.Flags().BoolVar(&flags.manifests, "manifests", false, `write the cached copies of lost objects, for "kubectl apply"`)
	return cmd
}

func (f *exportFlags) printManifests(cmd *cobra.Command, l located) error {
	response, err := l.at.ExportManifests(cmd.Context(), &pawlv1.ExportManifestsRequest{Id: l.GetId()})
	if err != nil {
		return l.at.explain(err)
	}
	for _, warning := range response.GetWarnings() {
		notef(cmd, "warning: %s", warning)
	}
	items := make([]json.RawMessage, len(response.GetManifests()))
	for i, manifest := range response.GetManifests() {
		items[i] = json.RawMessage(manifest)
	}
	switch {
	case len(items) == 0:
		return fmt.Errorf("there is no manifest to export; \"pawl incidents show %d\" names what to restore from a backup", l.GetId())
	case f.output == formatJSON && cmd.Flags().Changed("output"):
		return formatJSON.print(cmd.OutOrStdout(), map[string]any{"apiVersion": "v1", "kind": "List", "items": items}, nil)
	}
	for _, item := range items {
		if err := printDocument(cmd.OutOrStdout(), item); err != nil {
			return err
		}
	}
	return nil
}
