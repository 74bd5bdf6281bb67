package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Rule allows comma-separated verbs on resources of one group, as in Rule("get,list", "apps", "statefulsets").
func Rule(verbs, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Split(verbs, ","), APIGroups: []string{group}, Resources: resources}
}

// Grant gives a user rights in a namespace, or everywhere if that is empty, and waits until every running apiserver
// honours them. It returns the name of the ClusterRole and of its RoleBinding or ClusterRoleBinding.
func (c *Cluster) Grant(ctx context.Context, to Credential, namespace string, rules ...rbacv1.PolicyRule) (string, error) {
	server, err := c.anyRunning()
	if err != nil {
		return "", err
	}
	rbac, create := server.admin.RbacV1(), metav1.CreateOptions{}
	role, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "grant-"}, Rules: rules}, create)
	if err != nil {
		return "", err
	}
	name := metav1.ObjectMeta{Name: role.Name}
	ref := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: to.User}}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: ref, Subjects: subjects}, create)
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: name, RoleRef: ref, Subjects: subjects}, create)
	}
	if err != nil {
		return "", err
	}
	return role.Name, c.awaitAll(ctx, func(ctx context.Context, s *APIServer) (err error) {
		for _, rule := range rules {
			err = errors.Join(err, s.allows(ctx, sampleRequest(to.User, namespace, rule)))
		}
		return err
	})
}

// Revoke undoes the Grant that returned name, and waits until every running apiserver refuses what it allowed.
func (c *Cluster) Revoke(ctx context.Context, from Credential, namespace, name string) error {
	server, err := c.anyRunning()
	if err != nil {
		return err
	}
	roles := server.admin.RbacV1().ClusterRoles()
	role, err := roles.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := roles.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return c.awaitAll(ctx, func(ctx context.Context, s *APIServer) error {
		for _, rule := range role.Rules {
			if err := s.allows(ctx, sampleRequest(from.User, namespace, rule)); !errors.Is(err, errNotAllowed) {
				return cmp.Or(err, fmt.Errorf("still allowed: %s", &rule))
			}
		}
		return nil
	})
}

var errNotAllowed = errors.New("not allowed")

func (s *APIServer) allows(ctx context.Context, request authorizationv1.SubjectAccessReviewSpec) error {
	review, err := s.admin.AuthorizationV1().SubjectAccessReviews().Create(ctx,
		&authorizationv1.SubjectAccessReview{Spec: request}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		return fmt.Errorf("%w: %s", errNotAllowed, &request)
	}
	return err
}

// sampleRequest is one request that a valid rule allows.
func sampleRequest(user, namespace string, rule rbacv1.PolicyRule) authorizationv1.SubjectAccessReviewSpec {
	request := authorizationv1.SubjectAccessReviewSpec{User: user}
	if len(rule.NonResourceURLs) > 0 {
		request.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: rule.Verbs[0], Path: rule.NonResourceURLs[0]}
		return request
	}
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	request.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
	}
	if len(rule.ResourceNames) > 0 {
		request.ResourceAttributes.Name = rule.ResourceNames[0]
	}
	return request
}
