//go:build clients && linux

package deploy

import (
	"context"
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const lostObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, stringData: {key: hunter2}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: shop}, spec: {minAvailable: 1}}
---
{apiVersion: rescue.example.com/v1, kind: Widget, metadata: {name: gear, namespace: shop}}
`

// TestChartRescue restores etcd under three releases, none of which has seen the lost objects.
func TestChartRescue(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.defineKinds(t, "rescue.example.com", "Widget")
	s.newNamespace(t, "operators")
	install := func(namespace, values string) *release {
		r := &release{site: s, namespace: s.newNamespace(t, namespace)}
		s.helm(t, "install", "pawl", chart, "-n", namespace, "--set=replicas=1,"+values)
		r.runJob(t)
		r.startReplicas(t, 1)
		return r
	}
	const rescue = "rescue.enabled=true,rescue.apiGroups={rescue.example.com}"
	pods := install("pods", "getPods=true,clientNamespaces={operators}")
	plain, secrets := install("plain", rescue), install("secrets", rescue+",rescue.secrets=true")

	t.Run("each value grants no more than it says", func(t *testing.T) {
		for _, c := range []struct {
			*release
			verb, resource, in string
			want               bool
		}{
			{pods, "get", "pods", "operators", true},
			{pods, "list", "pods", "operators", false},
			{pods, "get", "pods", "default", false},
			{plain, "get", "pods", "default", true},
			{plain, "get", "secrets", "default", false},
			{secrets, "get", "secrets", "default", true},
			{secrets, "get", "pods/exec", "default", false},
			{secrets, "get", "nodes/proxy", "", false},
			{secrets, "update", "configmaps", "default", false},
		} {
			if got := c.may(t, c.verb, c.resource, c.in); got != c.want {
				t.Errorf("%s may %s %s in %q: %t, want %t", c.namespace, c.verb, c.resource, c.in, got, c.want)
			}
		}
	})

	s.controllers.Kill()
	snapshot := need(s.Etcd.Snapshot(t.Context()))(t)
	s.kubectl(t, lostObjects, "apply", "-f-")
	for _, r := range []*release{pods, plain, secrets} {
		r.testHeartbeats(t)
	}
	must(t, s.Etcd.Restore(t.Context(), snapshot))

	const unreadable = "pawl may not read these"
	for r, want := range map[*release]map[string]bool{
		pods:    {"kind: Namespace": false, "kind: PodDisruptionBudget": false, "kind: Widget": false, "kind: Secret": false, unreadable: true},
		plain:   {"kind: Namespace": true, "kind: PodDisruptionBudget": true, "kind: Widget": true, "kind: Secret": false, unreadable: false},
		secrets: {"kind: Namespace": true, "kind: PodDisruptionBudget": true, "kind: Widget": true, "kind: Secret": true, unreadable: false},
	} {
		t.Run("the export of "+r.namespace, func(t *testing.T) {
			var output string
			eventually(t, func(context.Context) error {
				export := r.replicas[0].ask(t, "incidents", "export", "1", "--manifests")
				output = export.Stdout + export.Stderr
				if export.ExitCode != 0 && (!strings.Contains(output, "there is no manifest") || strings.Contains(output, "not over")) {
					return fmt.Errorf("the export fails: %s", export.Stderr)
				}
				return nil
			})
			for text, wanted := range want {
				if strings.Contains(output, text) != wanted {
					t.Errorf("want %q: %t, in:\n%s", text, wanted, output)
				}
			}
		})
	}
}

// may reports whether the release's account has a right in the core group.
func (r *release) may(t *testing.T, verb, resource, namespace string) bool {
	t.Helper()
	attributes := &authorizationv1.ResourceAttributes{Verb: verb, Namespace: namespace}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(resource, "/")
	return r.allowed(t, attributes)
}

func (r *release) allowed(t *testing.T, attributes *authorizationv1.ResourceAttributes) bool {
	t.Helper()
	return need(r.admin.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + r.namespace + ":pawl", ResourceAttributes: attributes},
	}, metav1.CreateOptions{}))(t).Status.Allowed
}

// ask runs a command against the pawl in a container, as the cluster's administrator.
func (c *container) ask(t *testing.T, args ...string) pawltest.Result {
	t.Helper()
	return need(pawltest.Run(t.Context(), nil, append(args, "--server="+c.addr(t, "pawl-grpc"), "--token="+cluster.Admin.Token)...))(t)
}
