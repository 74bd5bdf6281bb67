package report

import (
	"cmp"
	"fmt"
	"path"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/watchsource"
)

func (r *Reporter) userReport(user string) *pawlv1.UserReport {
	return &pawlv1.UserReport{User: cmp.Or(user, findings.UnknownUser), Mode: modeOf(user != findings.CacheUsers && r.Modes.Observed(user))}
}

func (r *Reporter) addFinding(user string, f *pawlv1.Finding) {
	r.Telemetry.RecordFindings(f.GetKind(), f.GetPrevented(), f.GetCount())
	u := r.userReport(user)
	u.Findings = []*pawlv1.Finding{f}
	r.Findings.Add(u)
}

// addCost takes a wait of 0 for one that was not measured.
func (r *Reporter) addCost(user string, c *pawlv1.Cost, waited time.Duration) {
	if waited > 0 {
		c.Timed, c.Waited, c.Longest = 1, durationpb.New(waited), durationpb.New(waited)
	}
	u := r.userReport(user)
	u.Costs = []*pawlv1.Cost{c}
	r.Findings.Add(u)
}

func durationOrNil(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// Readers returns a function that collects the sessions' reads, which are too many to be added one by one.
func (r *Reporter) Readers(sessions *session.Table) func() []*pawlv1.UserReport {
	return func() (users []*pawlv1.UserReport) {
		for user, reads := range sessions.TakeReads() {
			u := r.userReport(user)
			u.Reads = reads
			users = append(users, u)
		}
		return users
	}
}

// QuorumWouldTake tells how long an observed read would have waited.
func (r *Reporter) QuorumWouldTake(o Outcome, took time.Duration) {
	r.addCost(o.User, &pawlv1.Cost{Kind: findings.QuorumRead}, took)
}

// StaleRead tells of an observed read that was answered at a revision, and lacked a change.
func (r *Reporter) StaleRead(o Outcome, from *upstream.Upstream, served consistency.Revision, lacked watchsource.Change) {
	change := fmt.Sprintf("a deletion up to revision %d", lacked.Revision)
	if object := lacked.Object; object.Name != "" {
		change = fmt.Sprintf("the change of %s at revision %d", path.Join(object.Namespace, object.Name), lacked.Revision)
	}
	example := o.sentence(fmt.Sprintf("was answered at revision %d, without %s", served, change))
	if r.loggedStale.Allow() {
		r.log.Warn("a read was stale; \"pawl report\" counts further ones", "upstream", from.URL(), "read", example)
	}
	r.addFinding(o.User, &pawlv1.Finding{
		Kind: findings.StaleRead, Upstream: from.URL(), Count: 1, RevisionsBehind: uint64(lacked.Revision - min(served, lacked.Revision)), Example: example,
	})
}

// SparedStaleRead tells of a list that was made fresh while an apiserver was behind.
func (r *Reporter) SparedStaleRead(o Outcome, lagging *upstream.Upstream) {
	r.addFinding(o.User, &pawlv1.Finding{
		Kind: findings.StaleRead, Prevented: true, Upstream: lagging.URL(), Count: 1, Example: o.sentence("was fresh, though that apiserver was behind"),
	})
}

// Stalled tells of a user's watch that lacks an event.
func (r *Reporter) Stalled(user string, stall feed.Stall) {
	happened, resource := "a watch has stalled", fmt.Sprintf("%.320s", stall.Resource)
	if stall.Moved {
		happened = "a watch had stalled and was moved"
	}
	f := &pawlv1.Finding{
		Kind: findings.StalledWatch, Prevented: stall.Moved, Upstream: stall.Upstream.URL(), Longest: durationpb.New(stall.For), Example: "a watch of " + resource,
	}
	if !stall.Continued {
		if f.Count = 1; r.loggedStalls.Allow() {
			r.log.Warn(happened+"; \"pawl report\" counts further ones", "resource", resource, "user", user, "upstream", f.GetUpstream())
		}
	}
	r.addFinding(user, f)
}

// CacheStalled is Stalled for a watch of the cache's.
func (r *Reporter) CacheStalled(stall feed.Stall) { r.Stalled(findings.CacheUsers, stall) }

// Report adds the present state to what is stored.
func (b *Backend) Report(since time.Time) *pawlv1.Report {
	report := b.Reporter.Findings.Read(since)
	for _, u := range report.GetUsers() {
		u.Mode = b.Reporter.userReport(u.GetUser()).GetMode()
	}
	findings.Merge(report, &pawlv1.Report{
		NextSteps:          findings.Advise(report, findings.Settings{LeaderLeases: b.LeaderLeases, EventsFirst: b.EventsFirst}),
		MissingPermissions: b.Status().GetMissingPermissions(), SharedProcesses: b.Processes.Shared(),
	})
	return report
}
