package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// impersonation returns the impersonation headers of a request.
func impersonation(h http.Header) http.Header {
	var asked http.Header
	for name, values := range h {
		if strings.HasPrefix(name, impersonatePrefix) {
			if asked == nil {
				asked = http.Header{}
			}
			asked[name] = slices.Clip(values)
		}
	}
	return asked
}

// impersonationOf returns the headers that make an apiserver see u.
func impersonationOf(u user.Info) http.Header {
	groups := slices.Clone(u.GetGroups())
	// Authentication adds this group; old apiservers do not add it under impersonation.
	if !slices.Contains(groups, user.AllAuthenticated) && !slices.Contains(groups, user.AllUnauthenticated) {
		groups = append(groups, user.AllAuthenticated)
	}
	h := http.Header{
		authenticationv1.ImpersonateUserHeader:  {u.GetName()},
		authenticationv1.ImpersonateGroupHeader: slices.Clip(groups),
	}
	if uid := u.GetUID(); uid != "" {
		h.Set(authenticationv1.ImpersonateUIDHeader, uid)
	}
	return h
}

// impersonate returns the credential for a caller that asks to act as another user.
func (r *Resolver) impersonate(ctx context.Context, caller Credential, asked http.Header) (Credential, error) {
	if !caller.own || len(caller.header) == 0 && !r.options.OwnImpersonates {
		// The apiserver sees the caller itself, and checks its right.
		return caller.with(asked), nil
	}
	// Here the apiserver would check the right of the credential underneath, which is not the caller's.
	if asked.Get(authenticationv1.ImpersonateUserHeader) == "" {
		return Credential{}, apierrors.NewBadRequest("impersonation headers were sent without Impersonate-User")
	}
	granted := http.Header{}
	for name, values := range asked {
		for _, value := range values {
			target, known := impersonationTarget(name, value)
			if !known {
				break
			}
			if err := r.mayImpersonate(ctx, caller, target); err != nil {
				return Credential{}, err
			}
			granted[name] = slices.Clip(append(granted[name], value))
		}
	}
	return Own().with(granted), nil
}

func (r *Resolver) mayImpersonate(ctx context.Context, caller Credential, target *request.RequestInfo) error {
	allowed, err := r.Allowed(ctx, caller, target)
	if err != nil || allowed {
		return err
	}
	who := "the owner"
	if name := caller.header.Get(authenticationv1.ImpersonateUserHeader); name != "" {
		who = fmt.Sprintf("User %q", name)
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: target.APIGroup, Resource: target.Resource}, target.Name,
		errors.New(who+" cannot impersonate it"))
}

// impersonationTarget returns the right that one header value needs, as the
// apiserver's impersonation filter asks for it. It reports false for a header
// that the apiserver does not know.
func impersonationTarget(header, value string) (*request.RequestInfo, bool) {
	target := &request.RequestInfo{IsResourceRequest: true, Verb: "impersonate", Name: value}
	switch extra, isExtra := strings.CutPrefix(header, authenticationv1.ImpersonateUserExtraHeaderPrefix); {
	case header == authenticationv1.ImpersonateUserHeader:
		target.Resource = "users"
		if namespace, name, err := serviceaccount.SplitUsername(value); err == nil {
			target.Resource, target.Namespace, target.Name = "serviceaccounts", namespace, name
		}
	case header == authenticationv1.ImpersonateGroupHeader:
		target.Resource = "groups"
	case header == authenticationv1.ImpersonateUIDHeader:
		target.APIGroup, target.APIVersion, target.Resource = authenticationv1.GroupName, "v1", "uids"
	case isExtra:
		target.APIGroup, target.APIVersion, target.Resource = authenticationv1.GroupName, "v1", "userextras"
		target.Subresource = strings.ToLower(extra)
		if key, err := url.PathUnescape(target.Subresource); err == nil {
			target.Subresource = key
		}
	default:
		return nil, false
	}
	return target, true
}
