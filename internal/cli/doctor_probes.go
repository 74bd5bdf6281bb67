package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/pawl-proxy/pawl/internal/doctor"
)

// latePodsShown bounds the table; JSON and YAML have every pod.
const latePodsShown = 10

func newDoctorProbesCommand() *cobra.Command {
	var flags doctorFlags
	cmd := &cobra.Command{
		Use:   "probes",
		Short: "Find probe failures that follow a node version",
		Long: `Count probe timeouts, other probe failures and pods that became ready late, and compare them across the
versions of the nodes' container runtime, kubelet, kernel and OS image.

Exits 1 when a version stands out, 0 when none does and 2 on errors.`,
		Example: "  pawl doctor probes -A --context upgraded --context not-upgraded",
		Args:    argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return flags.run(cmd, doctor.ReadProbes, func(snapshots []*doctor.Snapshot) examination {
				report := doctor.Probes(snapshots)
				return examination{report, &report.Missing, len(report.Standouts), func(p *page) { printProbes(p, report) }}
			})
		},
	}
	flags.addFlags(cmd)
	return cmd
}

func printProbes(p *page, report *doctor.ProbeReport) {
	for _, c := range report.Clusters {
		window := "no Unhealthy events (by default the apiserver keeps an event for an hour)"
		if c.Events > 0 {
			window = fmt.Sprintf("%s from %s to %s (%s)", doctor.Count(c.Events, "Unhealthy event"),
				doctorTime(c.From), doctorTime(c.To), duration.HumanDuration(c.To.Sub(c.From)))
		}
		p.linef("%s%s; %s.", doctor.Count(c.ProbedPods, "probed pod"), inContext(c.Context), window)
	}
	section(p, []string{"PROBE", "HANDLER", "TIMEOUTS", "OTHER FAILURES", "PODS"}, report.Failures, func(f doctor.ProbeFailures) []string {
		return []string{f.Probe, f.Handler, strconv.Itoa(f.Timeouts), strconv.Itoa(f.OtherFailures), strconv.Itoa(f.Pods)}
	})
	shown := report.LatePods[:min(len(report.LatePods), latePodsShown)]
	section(p, []string{"LATE POD", "NODE", "STARTED", "READY AFTER"}, shown, func(pod doctor.LatePod) []string {
		after := duration.HumanDuration(time.Duration(pod.ReadyAfterSeconds) * time.Second)
		return []string{pod.Namespace + "/" + pod.Name + inContext(pod.Context), pod.Node, doctorTime(pod.Started), after}
	})
	if more := len(report.LatePods) - len(shown); more > 0 {
		p.linef("and %d more, which -o json lists", more)
	}
	header := []string{"COMPONENT", "VERSION", "NODES", "PROBED PODS", "TIMING OUT", "LATE", "TIMEOUTS/POD", "OTHER/POD"}
	section(p, header, report.Versions, func(v doctor.VersionRates) []string {
		return []string{
			v.Component, v.Version.Version, strconv.Itoa(v.Nodes), strconv.Itoa(v.ProbedPods),
			withShare(v.PodsWithTimeouts, v.ProbedPods), withShare(v.LatePods, v.ProbedPods),
			fmt.Sprintf("%.3f", v.TimeoutsPerPod), fmt.Sprintf("%.3f", v.OtherFailuresPerPod),
		}
	})
	printVerdict(p, report)
}

func printVerdict(p *page, report *doctor.ProbeReport) {
	for _, s := range report.Standouts {
		p.blank()
		printStandout(p, s)
	}
	if len(report.Standouts) > 0 {
		return
	}
	p.blank()
	if report.Comparable {
		p.linef("No version stands out.")
		return
	}
	p.linef("No version can be compared: that takes two, with %d probed pods each. Repeat --context to add a cluster.", doctor.MinPods)
}

func printStandout(p *page, s doctor.Standout) {
	symptom, unit := "late readiness", ""
	switch s.Symptom {
	case doctor.Timeouts:
		symptom, unit = s.Handler+" probe timeouts", "timeout"
	case doctor.OtherFailures:
		symptom, unit = s.Handler+" probe failures other than timeouts", "failure"
	}
	describe := func(sample doctor.Sample) string {
		text := withShare(sample.Affected, sample.Pods) + " of " + doctor.Count(sample.Pods, "pod")
		if unit != "" {
			text += ", with " + doctor.Count(sample.Count, unit)
		}
		return text
	}
	names := make([]string, len(s.Versions))
	for i, v := range s.Versions {
		names[i] = v.Component + " " + v.Version
	}
	p.linef("%s stands out for %s:", names[0], symptom)
	p.linef("  on it: %s", describe(s.Here))
	p.linef("  on other versions: %s", describe(s.Others))
	if len(names) > 1 {
		p.linef("  the same pods have %s, so the data cannot tell these apart", strings.Join(names[1:], " and "))
	}
	if s.Caveat != "" {
		p.linef("  %s", s.Caveat)
	}
}

func withShare(part, whole int) string {
	return fmt.Sprintf("%d (%.1f%%)", part, 100*float64(part)/float64(whole))
}
