package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the module's version as the go command stamped it: a tag, or a commit's date and hash.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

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
			}{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return output.print(cmd.OutOrStdout(), report, func(p *page) {
				p.linef("pawl %s (%s, %s)", report.Version, report.GoVersion, report.Platform)
			})
		},
	}
	output.addFlag(cmd)
	return cmd
}
