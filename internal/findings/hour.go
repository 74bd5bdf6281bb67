package findings

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// maxRows is the number of users, findings and costs past which an hour takes no new names. Half of it is kept for findings.
const maxRows = 1024

// An hour is a report of bounded size.
type hour struct {
	report *pawlv1.Report
	rows   int
}

func newHour(start time.Time) *hour {
	return &hour{report: &pawlv1.Report{Since: timestamppb.New(start)}}
}

func hourAt(hours map[time.Time]*hour, start time.Time) *hour {
	if hours[start] == nil {
		hours[start] = newHour(start)
	}
	return hours[start]
}

func (h *hour) addAll(report *pawlv1.Report) {
	for _, user := range report.GetUsers() {
		h.add(user)
	}
}

// add counts every fault and request. Past the bound it drops whose they were, and what they were about.
func (h *hour) add(user *pawlv1.UserReport) {
	i, known := findUser(h.report, user.GetUser())
	counted := &pawlv1.UserReport{User: user.GetUser(), Mode: user.GetMode(), LastSeen: user.GetLastSeen(), Reads: user.GetReads()}
	full, fullForCounts := h.rows >= maxRows, h.rows >= maxRows/2
	if !known && (full || fullForCounts && len(user.GetFindings()) == 0) {
		counted.User = OtherUsers
	}
	has := &pawlv1.UserReport{}
	if known {
		has = h.report.GetUsers()[i]
	}
	for _, f := range user.GetFindings() {
		if full && !holds(has.GetFindings(), f, compareFindings) {
			f = proto.CloneOf(f)
			f.Upstream, f.Lease, f.Incident = "", "", 0
		}
		counted.Findings = append(counted.Findings, f)
	}
	for _, c := range user.GetCosts() {
		if fullForCounts && !holds(has.GetCosts(), c, compareCosts) {
			c = proto.CloneOf(c)
			c.Lease = ""
		}
		counted.Costs = append(counted.Costs, c)
	}
	h.rows += mergeUser(h.report, counted)
}

func holds[T any](rows []T, row T, compare func(a, b T) int) bool {
	_, found := slices.BinarySearchFunc(rows, row, compare)
	return found
}

// dropBefore takes out of a report what last happened before a moment, and returns the report.
func dropBefore(report *pawlv1.Report, since time.Time) *pawlv1.Report {
	before := func(last *timestamppb.Timestamp) bool { return last.AsTime().Before(since) }
	report.Users = slices.DeleteFunc(report.Users, func(u *pawlv1.UserReport) bool { return before(u.GetLastSeen()) })
	for _, u := range report.GetUsers() {
		u.Findings = slices.DeleteFunc(u.Findings, func(f *pawlv1.Finding) bool { return before(f.GetLast()) })
		u.Costs = slices.DeleteFunc(u.Costs, func(c *pawlv1.Cost) bool { return before(c.GetLast()) })
	}
	return report
}
