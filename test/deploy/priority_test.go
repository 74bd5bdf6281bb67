//go:build clients && linux

package deploy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func testOwnLevelAndConfigMapHeartbeat(t *testing.T, r *release) {
	r.helm(t, "install", "pawl", chart, "-n", r.namespace, "--set=replicas=1,flowSchema.enabled=true,heartbeatResource=configmaps")
	r.runJob(t)
	r.expectService(t, 1)
	own, name := need(r.ServiceAccount(t.Context(), r.namespace, "pawl"))(t), r.namespace+".pawl"
	levels := r.admin.FlowcontrolV1().PriorityLevelConfigurations()
	level := need(levels.Get(t.Context(), name, metav1.GetOptions{}))(t)
	for _, path := range []string{"/api/v1/namespaces/kube-system", "/apis/apiregistration.k8s.io/v1/apiservices/v1.apps", "/apis"} {
		eventually(t, func(ctx context.Context) error { return servedAt(ctx, r.balancer.Endpoint, own, path, level) })
	}
	// A client's request keeps the client's level. The chart's certificate has no IP address.
	service := cluster.Endpoint{URL: strings.Replace(r.service.URL, "127.0.0.1", "localhost", 1), CA: r.service.CA}
	ofUsers := need(levels.Get(t.Context(), "global-default", metav1.GetOptions{}))(t)
	must(t, servedAt(t.Context(), service, cluster.User(1), "/apis", ofUsers))

	revisions := map[string]bool{}
	eventually(t, func(ctx context.Context) error {
		beat, err := r.admin.CoreV1().ConfigMaps(r.namespace).Get(ctx, "pawl-0", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if revisions[beat.ResourceVersion] = true; len(revisions) < 2 {
			return errors.New("the ConfigMap is not renewed")
		}
		return nil
	})
	if _, err := r.balancer.Client(own).CoreV1().ConfigMaps(r.namespace).Get(t.Context(), "pawl-kubeconfig", metav1.GetOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("another ConfigMap: got %v, want a refusal", err)
	}

	r.helm(t, "upgrade", "pawl", chart, "-n", r.namespace, "--reuse-values", "--set=flowSchema.priorityLevel=workload-high")
	existing := need(levels.Get(t.Context(), "workload-high", metav1.GetOptions{}))(t)
	eventually(t, func(ctx context.Context) error { return servedAt(ctx, r.balancer.Endpoint, own, "/apis", existing) })
	if _, err := levels.Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the chart's own level: got %v, want it gone", err)
	}
}

// servedAt goes by the header in which the apiserver names a request's level.
func servedAt(ctx context.Context, at cluster.Endpoint, as cluster.Credential, path string, level *flowcontrolv1.PriorityLevelConfiguration) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, at.URL+path, http.NoBody)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := at.HTTPClient(as, cluster.HTTP2).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if got := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID); got != string(level.UID) {
		return fmt.Errorf("%s was served at the level %q, not at %s", path, got, level.Name)
	}
	return nil
}
