package admin

import (
	"slices"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/process"
)

// DescribeOld describes an old process.
func DescribeOld(old process.Old) *pawlv1.OldProcess {
	described := &pawlv1.OldProcess{
		Incident: old.Incident, Name: old.Name, Exact: old.Exact, Users: slices.Clone(old.Users), UserAgent: old.UserAgent,
		WritesRefused: old.WritesRefused, Awaited: old.Awaited, DeletesRefused: old.DeletesRefused,
		RestartCommand: process.RestartCommand(old.OldProcess), Refusals: old.Refusals, LastRefusal: old.LastRefusal,
	}
	for _, lease := range old.Leases {
		if !lease.Succeeded {
			described.Leases = append(described.Leases, lease.Namespace+"/"+lease.Name)
		}
	}
	return described
}
