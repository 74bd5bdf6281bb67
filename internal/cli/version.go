package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/pawl-proxy/pawl/internal/telemetry"
)

func newVersionCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print pawl's version",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := struct {
				Version   string `json:"version"`
				GoVersion string `json:"goVersion"`
				Platform  string `json:"platform"`
			}{telemetry.Version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return output.print(cmd.OutOrStdout(), report, func(p *page) {
				p.linef("pawl %s (%s, %s)", report.Version, report.GoVersion, report.Platform)
			})
		},
	}
	output.addFlag(cmd)
	return cmd
}
