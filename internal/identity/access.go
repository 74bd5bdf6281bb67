package identity

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Allowed reports whether an apiserver lets the credential make the request
// that info describes, selectors included. A verdict lasts for the
// authorization TTL, counted from when it was asked for.
func (r *Resolver) Allowed(ctx context.Context, credential Credential, info *request.RequestInfo) (bool, error) {
	return r.allowed(ctx, credential, info, reviewTimeout)
}

// AllowedSoon is Allowed for a request that can do without the verdict. It fails if the review is slow.
func (r *Resolver) AllowedSoon(ctx context.Context, credential Credential, info *request.RequestInfo) (bool, error) {
	return r.allowed(ctx, credential, info, verdictPatience)
}

func (r *Resolver) allowed(ctx context.Context, credential Credential, info *request.RequestInfo, patience time.Duration) (bool, error) {
	key := verdictKey(credential, info)
	remembered, _ := r.verdicts.Get(key)
	if allowed, ok := remembered.(bool); ok {
		return allowed, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return shared(ctx, &r.reviews, string(key[:]), func(ctx context.Context) (bool, error) {
		asked := time.Now()
		allowed, err := r.reviewAccess(ctx, credential, info)
		if err == nil {
			r.verdicts.Add(key, allowed, r.options.AuthorizationTTL-time.Since(asked))
		}
		return allowed, err
	})
}

func (r *Resolver) reviewAccess(ctx context.Context, credential Credential, info *request.RequestInfo) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
		Spec:     accessSpec(info),
	}
	err := post(ctx, r.options.Transport(credential), "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil && review.Status.Allowed, err
}

func accessSpec(info *request.RequestInfo) authorizationv1.SelfSubjectAccessReviewSpec {
	if !info.IsResourceRequest {
		return authorizationv1.SelfSubjectAccessReviewSpec{
			NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: info.Verb, Path: info.Path},
		}
	}
	attributes := &authorizationv1.ResourceAttributes{
		Verb: info.Verb, Group: info.APIGroup, Version: info.APIVersion,
		Resource: info.Resource, Subresource: info.Subresource,
		Namespace: info.Namespace, Name: info.Name,
	}
	if info.FieldSelector != "" {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: info.FieldSelector}
	}
	if info.LabelSelector != "" {
		attributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: info.LabelSelector}
	}
	return authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}
}

func verdictKey(credential Credential, info *request.RequestInfo) Key {
	who := credential.Key()
	attributes := []string{info.Verb, info.Path}
	if info.IsResourceRequest {
		attributes = []string{
			info.Verb, info.APIGroup, info.APIVersion, info.Resource, info.Subresource,
			info.Namespace, info.Name, info.FieldSelector, info.LabelSelector,
		}
	}
	text := append(make([]byte, 0, 512), who[:]...)
	for _, attribute := range attributes {
		// The length keeps one attribute from running into the next: a path may hold any byte.
		text = append(binary.AppendUvarint(text, uint64(len(attribute))), attribute...)
	}
	return sha256.Sum256(text)
}
