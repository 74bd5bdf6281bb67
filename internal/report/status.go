package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/telemetry"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// Status describes pawl as it is now.
func (b *Backend) Status() *pawlv1.GetStatusResponse {
	observe, users := b.Modes.Get()
	s := &pawlv1.GetStatusResponse{Version: telemetry.Version(), Serving: b.Ready() == nil, Mode: modeOf(observe), Sessions: uint32(b.Users.Len())}
	for _, user := range slices.Sorted(maps.Keys(users)) {
		s.UserModes = append(s.UserModes, &pawlv1.UserMode{User: user, Mode: modeOf(users[user])})
	}
	for _, u := range b.Upstreams.Status() {
		s.Upstreams = append(s.Upstreams, describeUpstream(u))
	}
	b.Reporter.counts.describe(s)
	b.describeRollbacks(s)
	b.describeCache(s)
	return s
}

func describeUpstream(u upstream.Status) *pawlv1.Upstream {
	described := &pawlv1.Upstream{Url: u.URL, Version: u.Version, Healthy: u.Healthy, Problem: u.Problem}
	var longest time.Duration
	for _, resource := range sortedResources(u.Lag) {
		longest = max(longest, u.Lag[resource])
		described.ResourceLags = append(described.ResourceLags, &pawlv1.ResourceLag{Resource: resource.String(), Lag: durationpb.New(u.Lag[resource])})
	}
	described.Lag = durationpb.New(longest)
	return described
}

func (b *Backend) describeCache(s *pawlv1.GetStatusResponse) {
	var now cache.Status
	if b.Cache != nil {
		now = b.Cache.Status()
	}
	s.Cache = &pawlv1.CacheStatus{Bytes: uint64(now.Memory), LimitBytes: uint64(now.MemoryLimit)}
	for _, c := range now.Collections {
		s.Cache.Collections = append(s.Cache.Collections, &pawlv1.CachedCollection{
			Resource: c.Resource.GroupResource().String(), Version: c.Resource.Version, Namespace: c.Namespace, Encoding: c.Encoding.String(),
			Objects: uint32(c.Objects), Watchers: uint32(c.Watchers), Bytes: uint64(c.Memory), Revision: uint64(c.Revision),
			Proof: c.Proof, Proved: admin.Timestamp(c.Proved), Hits: c.Hits, Misses: c.Misses, WitnessProblem: c.WitnessError,
		})
	}
	for _, u := range append(b.Unresolved(), now.Uncached...) {
		s.Cache.Uncached = append(s.Cache.Uncached, &pawlv1.UncachedCollection{Resource: u.Resource, Namespace: u.Namespace, Reason: u.Reason})
		if u.Permission != "" {
			s.MissingPermissions = append(s.MissingPermissions, &pawlv1.MissingPermission{Permission: u.Permission, Cost: "its reads are forwarded, not cached"})
		}
	}
}

// Sessions describes each session with its floors and its processes.
func (b *Backend) Sessions() (sessions []*pawlv1.Session) {
	processes := b.Processes.ByUser()
	for _, info := range b.Users.List() {
		s := &pawlv1.Session{
			User: info.User, UserAgent: info.UserAgent, LastSeen: timestamppb.New(info.LastSeen), Mode: modeOf(b.Modes.Observed(info.User)),
			Reads: &pawlv1.ReadCounts{Total: info.Reads, Upgraded: info.Upgraded, WouldUpgrade: info.WouldUpgrade, Stale: info.Stale},
		}
		for _, resource := range sortedResources(info.Floors) {
			seen := info.Floors[resource]
			s.Floors = append(s.Floors, &pawlv1.Floor{Resource: resource.String(), Revision: uint64(seen.Floor), Unknown: seen.Unknown})
		}
		for _, p := range processes[info.User] {
			s.Processes = append(s.Processes, &pawlv1.Process{Name: p.Name, Exact: p.Exact, Watches: uint32(p.Watches), LastSeen: admin.Timestamp(p.Seen)})
		}
		sessions = append(sessions, s)
	}
	return sessions
}

func modeOf(observe bool) pawlv1.Mode {
	if observe {
		return pawlv1.Mode_MODE_OBSERVE
	}
	return pawlv1.Mode_MODE_ENFORCE
}

func sortedResources[V any](byResource map[schema.GroupResource]V) []schema.GroupResource {
	return slices.SortedFunc(maps.Keys(byResource), func(a, b schema.GroupResource) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Group, b.Group))
	})
}
