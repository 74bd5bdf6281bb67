package identity

import (
	"context"
	"encoding/hex"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

// nameTTL is how long a credential is taken to be good without a new review.
// It grants nothing: every forwarded request and every verdict is the apiserver's.
const nameTTL = 10 * time.Minute

// Authenticate returns the caller with its User set, asking an apiserver if it
// must. An error is the apiserver's, such as its 401, or the transport's.
func (r *Resolver) Authenticate(ctx context.Context, caller Caller) (Caller, error) {
	if caller.User != "" {
		return caller, nil
	}
	key := caller.Key()
	name, err := shared(ctx, &r.reviews, string(key[:]), func(ctx context.Context) (string, error) {
		name, err := r.reviewName(ctx, caller.Credential)
		if err == nil {
			r.names.Add(key, name, nameTTL)
		}
		return name, err
	})
	if err != nil {
		return caller, err
	}
	return named(caller.Credential, name), nil
}

// Forget records that an apiserver has rejected a credential.
func (r *Resolver) Forget(credential Credential) {
	r.names.Remove(credential.Key())
}

func (r *Resolver) recall(credential Credential) Caller {
	credential.key = new(credential.Key())
	remembered, _ := r.names.Get(*credential.key)
	if name, ok := remembered.(string); ok {
		return named(credential, name)
	}
	return Caller{Credential: credential}
}

func named(credential Credential, name string) Caller {
	// An anonymous request retires its connection even when it is allowed.
	credential.proven = credential.own || !credential.anonymous() && name != user.Anonymous
	return Caller{Credential: credential, User: name}
}

func (r *Resolver) reviewName(ctx context.Context, credential Credential) (string, error) {
	review := &authenticationv1.SelfSubjectReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "SelfSubjectReview"},
	}
	err := post(ctx, r.options.Transport(credential), "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
	switch {
	case err == nil && review.Status.UserInfo.Username != "":
		return review.Status.UserInfo.Username, nil
	case err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return "", err
	case credential.anonymous(), apierrors.IsForbidden(err) && refusedAnonymous(err):
		return user.Anonymous, nil
	default:
		// Authenticated, but by an apiserver older than 1.28 or one that will not say as whom.
		key := credential.Key()
		return "credential:" + hex.EncodeToString(key[:16]), nil
	}
}

// refusedAnonymous reports whether a 403 shows that the apiserver ignored the
// credential, as it does one of a scheme that it does not know.
func refusedAnonymous(err error) bool {
	return strings.Contains(err.Error(), `User "`+user.Anonymous+`" cannot`)
}
