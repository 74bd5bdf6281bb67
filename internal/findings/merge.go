// Package findings keeps what went wrong for each user, what pawl prevented, and what that costs.
//
//	merge   adding reports up, over hours or over replicas
//	advise  what to turn on next
//	hour    a report of bounded size
//	log     what has not been stored yet
//	store   one file for each hour
package findings

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// The kinds of finding.
const (
	StaleRead          = "StaleRead"
	StalledWatch       = "StalledWatch"
	DeposedWrite       = "DeposedWrite"
	StaleAcquisition   = "StaleAcquisition"
	EarlyAnswer        = "EarlyAnswer"
	Rollback           = "Rollback"
	WriteAfterRollback = "WriteAfterRollback"
)

// Kinds lists them.
var Kinds = []string{StaleRead, StalledWatch, DeposedWrite, StaleAcquisition, EarlyAnswer, Rollback, WriteAfterRollback}

// The kinds of cost.
const (
	QuorumRead  = "QuorumRead"
	OneLeader   = "OneLeader"
	FreshLeader = "FreshLeader"
	EventsFirst = "EventsFirst"
)

// These stand where a user's name would.
const (
	OtherUsers  = "(other users)"
	UnknownUser = "(unknown user)"
	CacheUsers  = "(readers of the cache)"
)

// Merge adds one report to another. into must be empty, or what Merge has made.
func Merge(into, from *pawlv1.Report) {
	if since := from.GetSince(); into.Since == nil || since != nil && after(into.Since, since) {
		into.Since = since
	}
	for _, user := range from.GetUsers() {
		mergeUser(into, user)
	}
	for _, step := range from.GetNextSteps() {
		upsert(&into.NextSteps, step, compareSteps, nil)
	}
	for _, missing := range from.GetMissingPermissions() {
		upsert(&into.MissingPermissions, missing, func(a, b *pawlv1.MissingPermission) int { return cmp.Compare(a.GetPermission(), b.GetPermission()) }, nil)
	}
	for _, process := range from.GetSharedProcesses() {
		upsert(&into.SharedProcesses, process, func(a, b *pawlv1.SharedProcess) int { return cmp.Compare(a.GetName(), b.GetName()) }, addUsers)
	}
	into.Warnings = append(into.Warnings, from.GetWarnings()...)
}

// upsert adds a row to its equal in a sorted list, or inserts a copy. It reports whether the list grew.
func upsert[T proto.Message](rows *[]T, row T, compare func(a, b T) int, add func(into, from T)) bool {
	i, found := slices.BinarySearchFunc(*rows, row, compare)
	if !found {
		*rows = slices.Insert(*rows, i, proto.CloneOf(row))
	} else if add != nil {
		add((*rows)[i], row)
	}
	return !found
}

func findUser(report *pawlv1.Report, user string) (int, bool) {
	return slices.BinarySearchFunc(report.GetUsers(), user, func(u *pawlv1.UserReport, name string) int { return strings.Compare(u.GetUser(), name) })
}

// mergeUser returns the number of rows by which the report grew.
func mergeUser(report *pawlv1.Report, from *pawlv1.UserReport) (grown int) {
	i, found := findUser(report, from.GetUser())
	if !found {
		report.Users = slices.Insert(report.Users, i, &pawlv1.UserReport{User: from.GetUser()})
		grown++
	}
	into := report.Users[i]
	if into.Reads += from.GetReads(); after(from.GetLastSeen(), into.GetLastSeen()) {
		into.LastSeen, into.Mode = from.GetLastSeen(), from.GetMode()
	}
	for _, finding := range from.GetFindings() {
		grown += rank(upsert(&into.Findings, finding, compareFindings, addFinding))
	}
	for _, cost := range from.GetCosts() {
		grown += rank(upsert(&into.Costs, cost, compareCosts, addCost))
	}
	return grown
}

func compareFindings(a, b *pawlv1.Finding) int {
	return cmp.Or(
		rank(a.GetPrevented())-rank(b.GetPrevented()), cmp.Compare(a.GetKind(), b.GetKind()),
		cmp.Compare(a.GetUpstream(), b.GetUpstream()), cmp.Compare(a.GetLease(), b.GetLease()), cmp.Compare(a.GetIncident(), b.GetIncident()))
}

func addFinding(into, from *pawlv1.Finding) {
	if into.Count += from.GetCount(); into.GetKind() == Rollback && into.GetIncident() != 0 {
		into.Count = 1 // Each replica tells of it.
	}
	into.Longest, into.RevisionsBehind = longer(into.GetLongest(), from.GetLongest()), max(into.GetRevisionsBehind(), from.GetRevisionsBehind())
	if after(from.GetLast(), into.GetLast()) {
		into.Last, into.Example = from.GetLast(), from.GetExample()
	}
}

func compareCosts(a, b *pawlv1.Cost) int {
	return cmp.Or(rank(a.GetEnforced())-rank(b.GetEnforced()), cmp.Compare(a.GetKind(), b.GetKind()), cmp.Compare(a.GetLease(), b.GetLease()))
}

func addCost(into, from *pawlv1.Cost) {
	into.Requests += from.GetRequests()
	into.AtRisk += from.GetAtRisk()
	if into.Timed += from.GetTimed(); from.GetTimed() > 0 {
		into.Waited, into.Longest = durationpb.New(into.GetWaited().AsDuration()+from.GetWaited().AsDuration()), longer(into.GetLongest(), from.GetLongest())
	}
	if after(from.GetLast(), into.GetLast()) {
		into.Last = from.GetLast()
	}
}

func compareSteps(a, b *pawlv1.Step) int {
	return cmp.Or(cmp.Compare(a.GetFlag(), b.GetFlag()), cmp.Compare(a.GetValue(), b.GetValue()))
}

func addUsers(into, from *pawlv1.SharedProcess) {
	into.Users = slices.Compact(slices.Sorted(slices.Values(slices.Concat(into.GetUsers(), from.GetUsers()))))
}

func after(a, b *timestamppb.Timestamp) bool { return a.AsTime().After(b.AsTime()) }

func longer(a, b *durationpb.Duration) *durationpb.Duration {
	if b.AsDuration() > a.AsDuration() {
		return b
	}
	return a
}

func rank(set bool) int {
	if set {
		return 1
	}
	return 0
}
