package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/pawl-proxy/pawl/internal/doctor"
)

func newDoctorRolloutsCommand() *cobra.Command {
	var flags doctorFlags
	var labels []string
	cmd := &cobra.Command{
		Use:   "rollouts",
		Short: "Find pods that are on an old revision",
		Long: `Find the pods of DaemonSets, StatefulSets and Deployments that are on an old revision, and say since when,
what changed, why they have not rolled and what would finish the rollout.

Exits 0 when every pod is current, 1 when any is outdated and 2 on errors.`,
		Example: "  pawl doctor rollouts -A -L topology.kubernetes.io/zone",
		Args:    argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return flags.run(cmd, doctor.ReadWorkloads, func(snapshots []*doctor.Snapshot) examination {
				report := doctor.Rollouts(snapshots, labels)
				return examination{report, &report.Missing, len(report.Workloads), func(p *page) { printRollouts(p, report, labels) }}
			})
		},
	}
	flags.addFlags(cmd)
	cmd.Flags().StringSliceVarP(&labels, "label-columns", "L", nil, "node `labels` to show beside each pod; separate them with commas or repeat the flag")
	return cmd
}

func printRollouts(p *page, report *doctor.RolloutReport, labels []string) {
	outdated := 0
	for _, w := range report.Workloads {
		outdated += w.Outdated
		p.linef("%s %s/%s%s: %d of %s outdated", w.Kind, w.Namespace, w.Name, inContext(w.Context), w.Outdated, doctor.Count(w.Total, "pod"))
		p.linef("  %s: %s", w.Reason, w.Detail)
		for _, command := range w.Commands {
			p.linef("  # %s", command.Purpose)
			p.linef("  %s", command.Line)
		}
		p.blank()
		if len(w.Revisions) > 0 {
			printOutdatedPods(p, w, labels, report.Time)
		}
		for _, old := range w.Revisions {
			printChanges(p, old, w.Current)
		}
	}
	if outdated == 0 {
		p.linef("No outdated pods in %s.", doctor.Count(report.Checked, "workload"))
		return
	}
	p.linef("%s in %d of %s.", doctor.Count(outdated, "outdated pod"), len(report.Workloads), doctor.Count(report.Checked, "workload"))
}

func printOutdatedPods(p *page, w doctor.Rollout, labels []string, now time.Time) {
	header := []string{"  POD", "STATE", "REVISION", "CURRENT", "OUTDATED SINCE", "NODE"}
	for _, label := range labels {
		header = append(header, strings.ToUpper(path.Base(label)))
	}
	var rows [][]string
	for _, old := range w.Revisions {
		for _, pod := range old.Pods {
			revision := revisionLabel(old.Revision)
			if old.Number == 0 && pod.Generation > 0 {
				revision = fmt.Sprintf("generation %d", pod.Generation)
			}
			age := duration.HumanDuration(max(0, now.Sub(pod.Since)))
			if !pod.SinceExact {
				age = "at least " + age
			}
			row := []string{"  " + pod.Name, pod.State, revision, cmp.Or(revisionLabel(w.Current), "spec"), doctorTime(pod.Since) + " (" + age + ")", pod.Node}
			for _, label := range labels {
				row = append(row, pod.NodeLabels[label])
			}
			rows = append(rows, row)
		}
	}
	p.table(header, rows)
	p.blank()
}

func printChanges(p *page, old doctor.OldRevision, current doctor.Revision) {
	heading := fmt.Sprintf("  From %s to %s", revisionTitle(old.Revision, "an unknown revision"), revisionTitle(current, "the template in the spec"))
	switch {
	case old.Changes == nil:
		p.linef("%s, what changed is unknown: the old template is missing.", heading)
	case len(old.Changes) == 0:
		p.linef("%s, no field that this pawl knows has changed.", heading)
	case old.RestartOnly:
		p.linef("%s, only a restartedAt annotation changed:", heading)
	default:
		p.linef("%s:", heading)
	}
	var rows [][]string
	for _, change := range old.Changes {
		rows = append(rows, []string{"  " + change.Field, fieldValue(change.Old), fieldValue(change.New)})
	}
	if len(rows) > 0 {
		p.table([]string{"  FIELD", "OLD", "NEW"}, rows)
	}
	p.blank()
}

func revisionLabel(r doctor.Revision) string {
	if r.Number > 0 {
		return strconv.FormatInt(r.Number, 10)
	}
	return r.Name
}

func revisionTitle(r doctor.Revision, otherwise string) string {
	switch {
	case r.Number > 0:
		return fmt.Sprintf("revision %d (%s)", r.Number, r.Name)
	case r.Name != "":
		return "revision " + r.Name
	}
	return otherwise
}

// fieldValue quotes a value whose difference from another, or from none, would not show.
func fieldValue(value *string) string {
	switch {
	case value == nil:
		return ""
	case slices.Contains([]string{"", "<none>"}, *value), strings.TrimSpace(*value) != *value:
		return strconv.Quote(*value)
	}
	return *value
}
