package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const settleTimeout = 3 * time.Second

func newStatusCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether pawl is healthy, what it has done, and what is unprotected",
		Long:  "Show the state of a running pawl. The exit code is 1 if it can reach no upstream, has an open incident,\nor finds every upstream poisoned.",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			answers, err := askOnce(cmd.Context(), &remote, getSettledStatus)
			err = errors.Join(err, printEach(cmd.OutOrStdout(), output, answers, printStatus))
			for _, a := range answers {
				if problem := unhealthy(a.value); problem != "" {
					err = errors.Join(err, fmt.Errorf("%s is not healthy: %s", a.from, problem))
				}
			}
			return err
		},
	}
	remote.addFlags(cmd)
	output.addFlag(cmd)
	return cmd
}

func getStatus(ctx context.Context, t target) (*pawlv1.GetStatusResponse, error) {
	return t.GetStatus(ctx, &pawlv1.GetStatusRequest{})
}

// getSettledStatus gives a pawl that has only just started a moment to check its upstreams.
func getSettledStatus(ctx context.Context, t target) (*pawlv1.GetStatusResponse, error) {
	unchecked := func(u *pawlv1.Upstream) bool { return !u.GetHealthy() && u.GetProblem() == "" }
	for deadline := time.Now().Add(settleTimeout); ; time.Sleep(settleTimeout / 100) {
		s, err := getStatus(ctx, t)
		if !slices.ContainsFunc(s.GetUpstreams(), unchecked) || time.Now().After(deadline) {
			return s, err
		}
	}
}

// unhealthy says what needs a person, if anything does.
func unhealthy(s *pawlv1.GetStatusResponse) string {
	domains := s.GetRollbacks().GetDomains()
	switch open, poisoned := openIncidents(s.GetRollbacks()), slices.IndexFunc(domains, (*pawlv1.Domain).GetNoneClean); {
	case len(open) > 0:
		return fmt.Sprintf("storage has rolled back, and incident %d is open; run \"pawl incidents show %[1]d\"", open[0])
	case poisoned >= 0:
		return fmt.Sprintf("every upstream that answers is poisoned for %s; run \"pawl incidents show %d\" before you restart one",
			domains[poisoned].GetName(), domains[poisoned].GetRescue().GetIncident())
	case s.GetServing():
		return ""
	case slices.ContainsFunc(s.GetUpstreams(), (*pawlv1.Upstream).GetHealthy):
		return "it is shutting down"
	}
	return "it can reach no healthy upstream"
}

func printStatus(p *page, s *pawlv1.GetStatusResponse) {
	health := "healthy"
	if problem := unhealthy(s); problem != "" {
		health = "not healthy: " + problem
	}
	reads := s.GetReads()
	summary := [][]string{
		{"Status:", health},
		{"Version:", s.GetVersion()},
		{"Mode:", modeName(s.GetMode())},
		{"Sessions:", number(uint64(s.GetSessions()))},
		{"Reads:", fmt.Sprintf("%d, of which %d upgraded", reads.GetTotal(), reads.GetUpgraded())},
	}
	if s.GetMode() == pawlv1.Mode_MODE_OBSERVE || reads.GetWouldUpgrade()+reads.GetStale() > 0 {
		summary = append(summary, []string{"Observed:", fmt.Sprintf("%d would have been upgraded, %d seen to be stale", reads.GetWouldUpgrade(), reads.GetStale())})
	}
	if faults := writeFaults(s.GetWrites()); faults != "" {
		summary = append(summary, []string{"Writes:", faults})
	}
	summary = append(summary, []string{"Cache:", cacheSummary(s.GetCache())})
	summary = append(summary, rollbackSummary(s.GetRollbacks())...)
	if len(unprotected(s)) == 0 {
		summary = append(summary, []string{"Unprotected:", "nothing"})
	}
	p.table(nil, summary)

	printUpstreams(p, s)
	printDomains(p, s.GetRollbacks())
	printOldProcesses(p, s.GetRollbacks().GetOldProcesses())
	printUserModes(p, s.GetUserModes())
	printCache(p, s.GetCache())
	section(p, []string{"UNPROTECTED", "REASON"}, unprotected(s), slices.Clone)
	printMissingPermissions(p, s.GetMissingPermissions())
	printCaveats(p, s.GetCaveats())
}

func printMissingPermissions(p *page, missing []*pawlv1.MissingPermission) {
	section(p, []string{"MISSING PERMISSION", "COST"}, missing, func(m *pawlv1.MissingPermission) []string {
		return []string{m.GetPermission(), m.GetCost()}
	})
}

// printCaveats gives each remedy a line of its own, since both are sentences.
func printCaveats(p *page, caveats []*pawlv1.Caveat) {
	var rows [][]string
	for _, c := range caveats {
		rows = append(rows, []string{cmp.Or(c.GetDomain(), "all"), c.GetMessage()}, []string{"", c.GetRemedy()})
	}
	section(p, []string{"DOMAIN", "WHAT PAWL CANNOT PROMISE HERE, AND WHAT WOULD CHANGE THAT"}, rows, slices.Clone)
}

func printUpstreams(p *page, s *pawlv1.GetStatusResponse) {
	var lags [][]string
	section(p, []string{"UPSTREAM", "VERSION", "HEALTHY", "LAG", "PROBLEM"}, s.GetUpstreams(), func(u *pawlv1.Upstream) []string {
		for _, lag := range u.GetResourceLags() {
			lags = append(lags, []string{lag.GetResource(), u.GetUrl(), lagText(lag.GetLag())})
		}
		return []string{u.GetUrl(), u.GetVersion(), strconv.FormatBool(u.GetHealthy()), lagText(u.GetLag()), u.GetProblem()}
	})
	section(p, []string{"LAGGING", "UPSTREAM", "LAG"}, lags, slices.Clone)
	section(p, []string{"FEEDS MOVED BECAUSE", "MOVES"}, s.GetFeedMoves(), func(m *pawlv1.FeedMoves) []string {
		return []string{m.GetReason(), number(m.GetCount())}
	})
}

func lagText(lag *durationpb.Duration) string {
	return lag.AsDuration().Round(time.Millisecond).String()
}
