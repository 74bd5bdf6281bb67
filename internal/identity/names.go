package identity

import (
	"context"
	"encoding/hex"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	// nameTTL is how long a credential is taken to be good without a new review.
	// It grants nothing: every forwarded request and every verdict is the apiserver's.
	nameTTL = 10 * time.Minute
	// namelessTTL is the same after a review that gave no name, which the next one may.
	namelessTTL = 5 * time.Second
	// formerTTL is how long a name stands in for a review that gives none, or fails.
	formerTTL = 24 * time.Hour

	namelessPrefix = "credential:"
)

// Nameless reports whether a Caller's User leaves open who it is: it is empty, or made from a hash of the credential.
func Nameless(user string) bool { return user == "" || strings.HasPrefix(user, namelessPrefix) }

// Authenticate returns the caller with its User set, asking an apiserver if it
// must. An error is the apiserver's, such as its 401, or the transport's.
func (r *Resolver) Authenticate(ctx context.Context, caller Caller) (Caller, error) {
	if caller.User != "" {
		return caller, nil
	}
	known, err := r.review(ctx, caller.Credential)
	if err == nil && caller.presented != nil {
		var origin Caller
		origin, err = r.review(ctx, *caller.presented)
		known.Origin = origin.Origin
	}
	if err != nil {
		return caller, err
	}
	return known, nil
}

// review returns the caller of one credential, from memory if it can.
func (r *Resolver) review(ctx context.Context, credential Credential) (Caller, error) {
	if caller := r.recall(credential); caller.User != "" {
		return caller, nil
	}
	key := credential.Key()
	if _, known := r.former.Get(key); known {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, namePatience)
		defer cancel()
	}
	origin, err := shared(ctx, &r.reviews, string(key[:]), func(ctx context.Context) (Origin, error) {
		origin, err := r.reviewOrigin(ctx, credential)
		if apierrors.IsUnauthorized(err) {
			r.Forget(credential)
		}
		if err != nil {
			return origin, err
		}
		return r.remember(key, origin), nil
	})
	if err != nil {
		// A review that is throttled or slow says nothing of the request, which the apiserver will judge for itself.
		if former, known := r.former.Get(key); known {
			origin, _ = former.(Origin)
			r.names.Add(key, origin, namelessTTL)
			return named(credential, origin), nil
		}
	}
	return named(credential, origin), err
}

// remember keeps what a review has said, and returns who the credential belongs to.
func (r *Resolver) remember(key Key, origin Origin) Origin {
	if !Nameless(origin.User) {
		r.names.Add(key, origin, nameTTL)
		r.former.Add(key, origin, formerTTL)
		return origin
	}
	// In another session the caller would leave its floors behind.
	if former, ok := r.former.Get(key); ok {
		origin, _ = former.(Origin)
	}
	r.names.Add(key, origin, namelessTTL)
	return origin
}

// Forget records that an apiserver has rejected a credential.
func (r *Resolver) Forget(credential Credential) {
	r.names.Remove(credential.Key())
	r.former.Remove(credential.Key())
}

func (r *Resolver) recall(credential Credential) Caller {
	credential.key = new(credential.Key())
	remembered, _ := r.names.Get(*credential.key)
	if origin, ok := remembered.(Origin); ok {
		return named(credential, origin)
	}
	return Caller{Credential: credential}
}

func named(credential Credential, origin Origin) Caller {
	// An anonymous request retires its connection even when it is allowed.
	credential.proven = credential.own || !credential.anonymous() && origin.User != user.Anonymous
	return Caller{Credential: credential, User: origin.User, Origin: origin}
}

func (r *Resolver) reviewOrigin(ctx context.Context, credential Credential) (Origin, error) {
	review := &authenticationv1.SelfSubjectReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "SelfSubjectReview"},
	}
	err := post(ctx, r.options.Transport(credential), "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
	switch {
	case err == nil && review.Status.UserInfo.Username != "":
		return Origin{User: review.Status.UserInfo.Username, Pod: podOf(review.Status.UserInfo)}, nil
	case err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return Origin{}, err
	case credential.anonymous(), apierrors.IsForbidden(err) && refusedAnonymous(err):
		return Origin{User: user.Anonymous}, nil
	default:
		// Authenticated, but by an apiserver older than 1.28 or one that will not say as whom.
		key := credential.Key()
		return Origin{User: namelessPrefix + hex.EncodeToString(key[:16])}, nil
	}
}

func podOf(u authenticationv1.UserInfo) Pod {
	namespace, _, err := serviceaccount.SplitUsername(u.Username)
	names, uids := u.Extra[serviceaccount.PodNameKey], u.Extra[serviceaccount.PodUIDKey]
	if err != nil || len(names) != 1 || len(uids) != 1 {
		return Pod{}
	}
	return Pod{Namespace: namespace, Name: names[0], UID: uids[0]}
}

// refusedAnonymous reports whether a 403 shows that the apiserver ignored the
// credential, as it does one of a scheme that it does not know.
func refusedAnonymous(err error) bool {
	return strings.Contains(err.Error(), `User "`+user.Anonymous+`" cannot`)
}
