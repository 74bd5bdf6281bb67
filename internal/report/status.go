package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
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
		if u.HTTP1 {
			s.Caveats = append(s.Caveats, &pawlv1.Caveat{
				Kind: "HTTP1Upstream", Remedy: "Turn on HTTP/2 there, or name the apiservers with --upstream.",
				Message: u.URL + " speaks only HTTP/1.1, so each watch takes a connection, and pawl cannot tell apart the apiservers behind it.",
			})
		}
	}
	b.Reporter.describeCounts(s)
	b.describeRollbacks(s)
	b.describeCache(s)
	b.describeWrites(s)
	return s
}

func describeUpstream(u upstream.Status) *pawlv1.Upstream {
	described := &pawlv1.Upstream{Url: u.URL, Version: u.Version, Healthy: u.Healthy, Problem: u.Problem}
	var longest time.Duration
	for resource, lag := range u.Lag {
		longest = max(longest, lag)
		described.ResourceLags = append(described.ResourceLags, &pawlv1.ResourceLag{Resource: resource.String(), Lag: durationpb.New(lag)})
	}
	slices.SortFunc(described.ResourceLags, func(a, b *pawlv1.ResourceLag) int { return cmp.Compare(a.GetResource(), b.GetResource()) })
	described.Lag = durationpb.New(longest)
	return described
}

func (b *Backend) describeCache(s *pawlv1.GetStatusResponse) {
	var now cache.Status
	if b.Cache != nil {
		now = b.Cache.Status()
	}
	s.Cache = &pawlv1.CacheStatus{Bytes: uint64(now.Memory), LimitBytes: uint64(now.MemoryLimit), Collections: now.Collections}
	for _, u := range append(b.Unresolved(), now.Uncached...) {
		s.Cache.Uncached = append(s.Cache.Uncached, &pawlv1.UncachedCollection{Resource: u.Resource, Namespace: u.Namespace, Reason: u.Reason})
		if u.Permission != "" {
			s.MissingPermissions = append(s.MissingPermissions, &pawlv1.MissingPermission{Permission: u.Permission, Cost: "its reads are forwarded, not cached"})
		}
	}
}

// Sessions describes each session with its floors and its processes.
func (b *Backend) Sessions() []*pawlv1.Session {
	sessions, processes := b.Users.List(), b.Processes.ByUser()
	for _, s := range sessions {
		s.Mode, s.Processes = modeOf(b.Modes.Observed(s.GetUser())), processes[s.GetUser()]
	}
	return sessions
}

func modeOf(observe bool) pawlv1.Mode {
	if observe {
		return pawlv1.Mode_MODE_OBSERVE
	}
	return pawlv1.Mode_MODE_ENFORCE
}
