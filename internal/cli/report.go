package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/escape"
	"github.com/pawl-proxy/pawl/internal/findings"
)

var (
	faultNames = map[string]string{
		findings.StaleRead: "stale reads", findings.StalledWatch: "stalled watches", findings.DeposedWrite: "writes by a deposed leader",
		findings.StaleAcquisition: "hand-overs to a stale standby", findings.EarlyAnswer: "answers that outran their events",
		findings.Rollback: "rollbacks", findings.WriteAfterRollback: "writes from a lost history",
	}
	costNames = map[string]string{
		findings.QuorumRead: "reads made quorum reads", findings.OneLeader: "writes held for a look at the Lease",
		findings.FreshLeader: "hand-overs held for their watches", findings.EventsFirst: "answers held for their events",
	}
	// plainValue needs no quotes in a shell or in a flag's list.
	plainValue = regexp.MustCompile(`^[\w:/.@+=-]+$`)
)

func newReportCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	var since string
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what went wrong for each user, what pawl prevented, and what to turn on next",
		Long:  "Show what went wrong for each user, what pawl prevented, what enforcing costs, and what to turn on next.\nThe reports of all pawls are merged, also of those that have stopped.",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			back, err := model.ParseDuration(since)
			if err != nil || back <= 0 {
				return usageErrorf("--since %q is not a time above zero; give one with its unit, such as 90m or 7d", since)
			}
			ts, err := remote.connectWithLedgers(cmd.Context())
			if err != nil {
				return err
			}
			defer ts.close()
			answers, err := ask(cmd.Context(), ts, func(ctx context.Context, t target) (*pawlv1.GetReportResponse, error) {
				return t.GetReport(ctx, &pawlv1.GetReportRequest{Since: durationpb.New(time.Duration(back))})
			})
			if len(answers) == 0 {
				return err
			}
			report, from := mergeReports(answers, ts)
			return errors.Join(err, output.print(cmd.OutOrStdout(), item{from, report}, func(p *page) { printReport(p, report, since) }))
		},
	}
	remote.addFlags(cmd)
	output.addFlag(cmd)
	cmd.Flags().StringVar(&since, "since", "30d", "how far back to look, as a `duration` such as 90m or 7d")
	return cmd
}

// mergeReports takes the next steps from the pawls that run, if any does: only they know what is turned on.
func mergeReports(answers []answer[*pawlv1.GetReportResponse], ts targets) (_ *pawlv1.Report, from string) {
	running := map[string]bool{}
	for _, t := range ts {
		if t.conn != nil {
			running[t.name] = true
		}
	}
	report, names := &pawlv1.Report{}, make([]string, len(answers))
	for i, a := range answers {
		if names[i] = a.from; len(running) > 0 && !running[a.from] {
			a.value.Report.NextSteps = nil
		}
		findings.Merge(report, a.value.GetReport())
	}
	return report, strings.Join(names, ", ")
}

func printReport(p *page, report *pawlv1.Report, since string) {
	// By whether pawl guarded the user.
	faults, costs, counts := map[bool][][]string{}, map[bool][][]string{}, map[bool]uint64{}
	var reads uint64
	for _, u := range report.GetUsers() {
		reads += u.GetReads()
		for _, f := range u.GetFindings() {
			faults[f.GetPrevented()] = append(faults[f.GetPrevented()], findingRow(u, f))
			counts[f.GetPrevented()] += f.GetCount()
		}
		for _, c := range u.GetCosts() {
			costs[c.GetEnforced()] = append(costs[c.GetEnforced()], costRow(u, c))
		}
	}
	switch seen := fmt.Sprintf("(users: %d, reads: %d)", len(report.GetUsers()), reads); {
	case len(report.GetUsers()) == 0:
		p.linef("No request has come through pawl in the last %s.", since)
	case len(faults) == 0:
		p.linef("Nothing happened in the last %s %s.", since, seen)
	default:
		p.linef("Faults in the last %s: %d happened, %d prevented %s.", since, counts[false], counts[true], seen)
	}
	section(p, []string{"USER", "HAPPENED", "COUNT", "LAST", "WHERE", "WORST", "EXAMPLE"}, faults[false], slices.Clone)
	section(p, []string{"USER", "PREVENTED", "COUNT", "LAST", "WHERE", "WORST", "EXAMPLE"}, faults[true], slices.Clone)
	section(p, []string{"USER", "ENFORCING WOULD COST", "REQUESTS", "AT RISK", "MEAN WAIT", "LONGEST"}, costs[false], slices.Clone)
	section(p, []string{"USER", "ENFORCING HAS COST", "REQUESTS", "AT RISK", "MEAN WAIT", "LONGEST"}, costs[true], slices.Clone)
	printNextSteps(p, report.GetNextSteps())
	section(p, []string{"PROCESS", "ACTS UNDER THESE USERS; ENFORCE ALL OR NONE"}, report.GetSharedProcesses(), func(s *pawlv1.SharedProcess) []string {
		return []string{s.GetName(), strings.Join(s.GetUsers(), ", ")}
	})
	printMissingPermissions(p, report.GetMissingPermissions())
	section(p, []string{"WARNING"}, report.GetWarnings(), func(warning string) []string { return []string{warning} })
}

func findingRow(u *pawlv1.UserReport, f *pawlv1.Finding) []string {
	where, worst := cmp.Or(f.GetUpstream(), f.GetLease()), shortTime(f.GetLongest().AsDuration())
	if f.GetIncident() != 0 {
		where = "incident " + number(f.GetIncident())
	}
	if f.GetRevisionsBehind() > 0 {
		worst = "revisions behind: " + number(f.GetRevisionsBehind())
	}
	return []string{u.GetUser(), cmp.Or(faultNames[f.GetKind()], f.GetKind()), number(f.GetCount()), age(f.GetLast()), where, worst, f.GetExample()}
}

func costRow(u *pawlv1.UserReport, c *pawlv1.Cost) []string {
	name := cmp.Or(costNames[c.GetKind()], c.GetKind())
	if c.GetLease() != "" {
		name += " (" + c.GetLease() + ")"
	}
	mean := c.GetWaited().AsDuration() / time.Duration(max(c.GetTimed(), 1))
	return []string{u.GetUser(), name, number(c.GetRequests()), number(c.GetAtRisk()), shortTime(mean), shortTime(c.GetLongest().AsDuration())}
}

// shortTime is empty for 0.
func shortTime(d time.Duration) string {
	switch {
	case d == 0:
		return ""
	case d < time.Second:
		return d.Round(100 * time.Microsecond).String()
	default:
		return d.Round(100 * time.Millisecond).String()
	}
}

// printNextSteps writes what can be pasted: into a shell, and into a values file.
func printNextSteps(p *page, steps []*pawlv1.Step) {
	if len(steps) == 0 {
		return
	}
	p.blank()
	p.linef("To turn on next, add these flags:")
	for _, s := range steps {
		p.linef("  %s=%s", s.GetFlag(), flagValue(s.GetValue()))
	}
	p.linef("or these to the chart's values:")
	for i, s := range steps {
		if i == 0 || steps[i-1].GetHelmValue() != s.GetHelmValue() {
			p.linef("  %s:", s.GetHelmValue())
		}
		quoted, _ := json.Marshal(s.GetValue()) // A string always can be.
		p.linef("    - %s", quoted)
	}
}

// flagValue quotes a name twice: for a flag that takes a comma-separated list, and for a shell.
func flagValue(name string) string {
	if plainValue.MatchString(name) {
		return name
	}
	return escape.ShellWord(`"` + strings.ReplaceAll(name, `"`, `""`) + `"`)
}
