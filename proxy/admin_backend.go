package proxy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/telemetry"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

var errModeChanged = errors.New("the mode has changed")

// backend is the proxy as the gRPC server sees it. It keeps these methods out of Proxy's API.
type backend struct{ p *Proxy }

// Authorize lets the owner in without an apiserver, which may be down or have lost its RBAC.
func (b backend) Authorize(ctx context.Context, token string, right admin.Right) (string, error) {
	identities := b.p.identities
	if identities.IsOwnerToken(token) {
		return "the owner", nil
	}
	caller := identities.ResolveToken(token)
	if b.p.upstreams.Admits(caller.Credential) != nil {
		return "", admin.ErrUnauthenticated
	}
	var allowed bool
	caller, err := identities.Authenticate(ctx, caller)
	if err == nil {
		allowed, err = identities.Allowed(ctx, caller.Credential, &request.RequestInfo{Verb: right.Verb, Path: right.Path})
	}
	switch {
	case apierrors.IsUnauthorized(err):
		identities.Forget(caller.Credential)
		return "", admin.ErrUnauthenticated
	case err == nil && !allowed:
		return "", admin.ErrForbidden
	}
	return caller.User, err
}

// MayGet does not ask about the owner, whose credential read the object in the first place.
func (b backend) MayGet(ctx context.Context, token string, o manifests.Object) (bool, error) {
	if b.p.identities.IsOwnerToken(token) {
		return true, nil
	}
	return b.p.identities.Allowed(ctx, b.p.identities.ResolveToken(token).Credential, &request.RequestInfo{
		IsResourceRequest: true, Verb: "get", APIGroup: o.Group, APIVersion: o.Version, Resource: o.Resource, Namespace: o.Namespace, Name: o.Name,
	})
}

func (b backend) Inspect(domain, token string) admin.Inspection {
	if b.p.identities.IsOwnerToken(token) {
		return b.p.guard.Inspect(domain, identity.Own())
	}
	return b.p.guard.Inspect(domain, b.p.identities.ResolveToken(token).Credential)
}

func (b backend) OldProcesses(ctx context.Context, incident uint64) []*pawlv1.OldProcess {
	return b.p.oldProcessesOf(ctx, incident)
}

func (b backend) Health() map[string]bool {
	ready := b.p.ready() == nil
	health := map[string]bool{"": ready}
	for _, domain := range b.p.guard.Status().Domains {
		health[domain.Name] = ready && domain.Incident == 0
	}
	return health
}

func (b backend) Status() *pawlv1.GetStatusResponse {
	p := b.p
	observe, users := p.modes.Get()
	s := &pawlv1.GetStatusResponse{
		Version: telemetry.Version(), Serving: p.ready() == nil, Mode: modeOf(observe), Sessions: uint32(p.sessions.Len()),
	}
	for _, user := range slices.Sorted(maps.Keys(users)) {
		s.UserModes = append(s.UserModes, &pawlv1.UserMode{User: user, Mode: modeOf(users[user])})
	}
	for _, u := range p.upstreams.Status() {
		s.Upstreams = append(s.Upstreams, describeUpstream(u))
	}
	p.status.counts.describe(s)
	p.describeRollbacks(s)
	p.describeCache(s)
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

func (b backend) Sessions() []*pawlv1.Session {
	var sessions []*pawlv1.Session
	processes := b.p.processes.ByUser()
	for _, info := range b.p.sessions.List() {
		described := describeSession(info, b.p.modes.Observed(info.User))
		described.Processes, sessions = describeProcesses(processes[info.User]), append(sessions, described)
	}
	return sessions
}

func describeSession(info session.Info, observed bool) *pawlv1.Session {
	described := &pawlv1.Session{
		User: info.User, UserAgent: info.UserAgent, LastSeen: timestamppb.New(info.LastSeen), Mode: modeOf(observed),
		Reads: &pawlv1.ReadCounts{Total: info.Reads, Upgraded: info.Upgraded, WouldUpgrade: info.WouldUpgrade, Stale: info.Stale},
	}
	for _, resource := range sortedResources(info.Floors) {
		seen := info.Floors[resource]
		described.Floors = append(described.Floors, &pawlv1.Floor{Resource: resource.String(), Revision: uint64(seen.Floor), Unknown: seen.Unknown})
	}
	return described
}

// SetMode also ends the watches that began in the other mode. Their clients resume them in this one.
func (b backend) SetMode(user string, mode pawlv1.Mode) {
	p := b.p
	if mode == pawlv1.Mode_MODE_UNSPECIFIED {
		p.modes.Unset(user)
	} else {
		p.modes.Set(user, mode == pawlv1.Mode_MODE_OBSERVE)
	}
	p.streams.end(func(x *exchange) bool { return x.kind == kindWatch && x.observe != p.modes.Observed(x.caller.User) }, errModeChanged)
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
