package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/escape"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

type exportFlags struct {
	remote    remoteFlags
	output    format
	manifests bool
	all       bool
	step      uint32
}

func newExportCommand() *cobra.Command {
	var flags exportFlags
	cmd := &cobra.Command{
		Use:   "export ID",
		Short: "Write an incident's account, or its lost objects, for a file",
		Long: `Write an incident's account, or its lost objects, for a file.
An export of manifests that lacks something still writes all that it has, says what it lacks, and exits with 1.`,
		Example: `  pawl incidents export 3 > incident-3.json
  pawl incidents export 3 --manifests > lost.yaml`,
		Args:              argCount(1, 1),
		ValidArgsFunction: completeIncident(&flags.remote),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case flags.step > uint32(manifests.Rest):
				return usageErrorf("there is no step %d; give --step=1 or --step=2", flags.step)
			case !flags.manifests && (flags.all || flags.step != 0):
				return usageErrorf("--all and --step choose among manifests; add --manifests")
			}
			return withIncident(cmd.Context(), &flags.remote, args[0], func(l located) error {
				if flags.manifests {
					return flags.printManifests(cmd, l, args[0])
				}
				return l.print(cmd.Context(), cmd.OutOrStdout(), flags.output)
			})
		},
	}
	flags.remote.addFlags(cmd)
	addChoice(cmd, &flags.output, "output", "o", "output format; yaml with --manifests", formatJSON, formatYAML)
	cmd.Flags().BoolVar(&flags.manifests, "manifests", false, `write the saved copies of lost objects, for "kubectl apply"`)
	cmd.Flags().BoolVar(&flags.all, "all", false, "include what a controller makes again from an exported owner, and what was being deleted")
	cmd.Flags().Uint32Var(&flags.step, "step", 0, "write only step `N`: 1 is the namespaces and CustomResourceDefinitions, 2 the rest")
	return cmd
}

func (f *exportFlags) printManifests(cmd *cobra.Command, l located, name string) error {
	out := manifestWriter{w: bufio.NewWriter(cmd.OutOrStdout()), list: f.output == formatJSON && cmd.Flags().Changed("output")}
	var summary *pawlv1.ManifestsSummary
	err := f.streamManifests(cmd.Context(), l, func(message *pawlv1.StreamManifestsResponse) error {
		if summary = message.GetSummary(); len(message.GetManifest()) == 0 {
			return nil
		}
		return out.write(message.GetManifest())
	})
	if err = errors.Join(err, out.close()); err != nil {
		if out.count > 0 {
			notef(cmd, "the export broke off after %d objects", out.count)
		}
		return err
	}
	for _, note := range summary.GetNotes() {
		notef(cmd, "warning: %s", note)
	}
	if f.step == 0 {
		printHowToApply(cmd, name, summary)
	}
	for _, lack := range summary.GetLacks() {
		notef(cmd, "missing: %s", lack)
	}
	switch {
	case out.count == 0 && f.step != 0:
		return fmt.Errorf("step %d has no manifest", f.step)
	case out.count == 0:
		return fmt.Errorf("there is no manifest to export; \"pawl incidents show %s\" names what to restore from a backup", name)
	case len(summary.GetLacks()) > 0:
		return fmt.Errorf("the export is partial; the objects that it has (%d) can still be applied", out.count)
	}
	return nil
}

// printHowToApply says what to run, if one plain "kubectl apply" will not do.
func printHowToApply(cmd *cobra.Command, name string, summary *pawlv1.ManifestsSummary) {
	apply := "kubectl apply"
	if summary.GetLarge() {
		apply += " --server-side --force-conflicts"
	}
	definitions := summary.GetDefinitions()
	if len(definitions) == 0 {
		if summary.GetLarge() {
			notef(cmd, "some objects are too large for a plain apply; use: %s -f FILE", apply)
		}
		return
	}
	export := []string{"pawl", "incidents", "export", escape.ShellWord(name), "--manifests"}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name == "token" {
			export = append(export, `--token="$PAWL_TOKEN"`)
		} else if !slices.Contains([]string{"manifests", "step", "output"}, flag.Name) {
			export = append(export, escape.ShellWord("--"+flag.Name+"="+flag.Value.String()))
		}
	})
	wait := []string{"kubectl wait --for=condition=Established"}
	for _, definition := range definitions {
		wait = append(wait, escape.ShellWord("crd/"+definition))
	}
	notef(cmd, "kubectl cannot take a CustomResourceDefinition and its objects at once, so apply this export in two steps:")
	for _, line := range []string{
		fmt.Sprintf("%s --step=1 | %s -f -", strings.Join(export, " "), apply),
		strings.Join(wait, " "),
		fmt.Sprintf("%s --step=2 | %s -f -", strings.Join(export, " "), apply),
	} {
		cmd.PrintErrln("  " + escape.Text(line))
	}
}

// A manifestWriter writes objects as they come: as YAML documents, or as the items of a JSON list.
type manifestWriter struct {
	w     *bufio.Writer
	list  bool
	count int
}

func (m *manifestWriter) write(manifest json.RawMessage) error {
	if m.count++; !m.list {
		return printDocument(m.w, manifest)
	}
	before := ",\n    "
	if m.count == 1 {
		before = "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [\n    "
	}
	item := bytes.NewBufferString(before)
	if err := json.Indent(item, manifest, "    ", "  "); err != nil {
		return err
	}
	_, err := m.w.WriteString(escape.JSON(item.String()))
	return err
}

func (m *manifestWriter) close() error {
	if m.list && m.count > 0 {
		_, _ = m.w.WriteString("\n  ]\n}\n") // Flush reports it.
	}
	return m.w.Flush()
}
