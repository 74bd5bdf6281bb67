package report

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/optin"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/restarts"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// A Backend is an admin.Backend. Only Cache may be nil.
type Backend struct {
	Reporter   *Reporter
	Upstreams  *upstream.Pool
	Identities *identity.Resolver
	Users      *session.Table
	Modes      *session.Modes
	Processes  *process.Table
	Restarts   *restarts.Finder
	Guard      *guard.Guard
	Manifests  manifests.Store
	Cache      *cache.Cache
	// LeaderLeases and EventsFirst are as in the handler.
	LeaderLeases, EventsFirst optin.Names
	// Unresolved returns the names in --cache that do not yet stand for a resource.
	Unresolved func() []cache.Uncached
	// Ready says why clients should go elsewhere.
	Ready func() error
	// OnModeChange is called after SetMode.
	OnModeChange func()
}

// Authorize lets the owner in without an apiserver, which may be down or have lost its RBAC.
func (b *Backend) Authorize(ctx context.Context, token string, right admin.Right) (string, error) {
	if b.Identities.IsOwnerToken(token) {
		return "the owner", nil
	}
	caller := b.Identities.ResolveToken(token)
	if b.Upstreams.Admits(caller.Credential) != nil {
		return "", admin.ErrUnauthenticated
	}
	var allowed bool
	caller, err := b.Identities.Authenticate(ctx, caller)
	if err == nil {
		allowed, err = b.Identities.Allowed(ctx, caller.Credential, &request.RequestInfo{Verb: right.Verb, Path: right.Path})
	}
	switch {
	case apierrors.IsUnauthorized(err):
		b.Identities.Forget(caller.Credential)
		return "", admin.ErrUnauthenticated
	case err == nil && !allowed:
		return "", admin.ErrForbidden
	}
	return caller.User, err
}

// MayGet does not ask about the owner, whose credential read the object in the first place.
func (b *Backend) MayGet(ctx context.Context, token string, o manifests.Object) (bool, error) {
	if b.Identities.IsOwnerToken(token) {
		return true, nil
	}
	return b.Identities.Allowed(ctx, b.Identities.ResolveToken(token).Credential, &request.RequestInfo{
		IsResourceRequest: true, Verb: "get", APIGroup: o.Group, APIVersion: o.Version, Resource: o.Resource, Namespace: o.Namespace, Name: o.Name,
	})
}

// Inspect reads with the token's credential, which for the owner token is pawl's own.
func (b *Backend) Inspect(domain, token string) admin.Inspection {
	return b.Guard.Inspect(domain, b.Identities.ResolveToken(token).Credential)
}

// Health has an entry for pawl as a whole, and one for each domain.
func (b *Backend) Health() map[string]bool {
	ready := b.Ready() == nil
	health := map[string]bool{"": ready}
	for _, domain := range b.Guard.Status().Domains {
		health[domain.Name] = ready && domain.OpenIncident == 0
	}
	return health
}

// SetMode sets a user's mode, or the default.
func (b *Backend) SetMode(user string, mode pawlv1.Mode) {
	b.Modes.Set(user, mode)
	b.OnModeChange()
}
