package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// rancher#51913, and kopf#962 for the warning.
func TestCacheFollowsItsDefinition(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server, crd := c.APIServers[0].Endpoint, cluster.CRD("redefined.example.com", "Gadget")
	crd.Spec.Versions[0].Deprecated = true
	list := rawRequest{path: "/apis/redefined.example.com/v1/namespaces/" + newNamespace(t, c) + "/gadgets"}
	pawl := startPawl(t, []cluster.Endpoint{server}, "--cache=auto")
	direct, through := connect(t, server, cluster.Admin), connect(t, pawl.Endpoint, cluster.Admin)
	// The apiserver takes a moment over each step. From then on pawl must agree with it.
	agreesOnce := func(text string) {
		t.Helper()
		var want rawAnswer
		eventually(t, func(ctx context.Context) (err error) {
			if want, err = direct.try(ctx, list); err == nil && !strings.Contains(string(want.body), text) {
				err = cacheDiff(rawAnswer{body: []byte(text)}, want)
			}
			return err
		})
		must(t, cacheDiff(want, through.do(t, list)))
		if want.code == http.StatusOK {
			must(t, cacheDiff(want, awaitCached(t, through, list)))
			cacheWatch(t, through, rawRequest{path: list.path + "?watch=1"})
		}
	}
	install := func(name string) {
		_, err := c.InstallCRD(t.Context(), crd)
		must(t, err)
		direct.succeed(t, post(list.path, `{"apiVersion": "redefined.example.com/v1", "kind": "Gadget", "metadata": {"name": "`+name+`"}}`))
		agreesOnce(name)
	}

	install("first")
	if len(through.do(t, list).header["Warning"]) == 0 {
		t.Error("a deprecated version was read without a warning")
	}
	_, err := server.CRDs(cluster.Admin).Patch(t.Context(), crd.Name, types.JSONPatchType, []byte(`[{"op": "add",
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": {"colour": {"type": "string", "default": "mauve"}}}]`), metav1.PatchOptions{})
	must(t, err)
	agreesOnce("mauve")
	must(t, server.CRDs(cluster.Admin).Delete(t.Context(), crd.Name, metav1.DeleteOptions{}))
	agreesOnce("not found")
	install("second")
	if log := pawl.Log(); strings.Contains(log, "incident") {
		t.Errorf("pawl took it for a rollback:\n%s", log)
	}
}

// rancher#55624
func TestCacheLeavesABrokenResourceToItself(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	server, s := c.APIServers[0].Endpoint, newSubject(t, c, 0)
	nobody, err := process.FreeAddr()
	must(t, err)
	crd := cluster.CRD("broken.example.com", "Thing")
	second := crd.Spec.Versions[0]
	second.Name, second.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, second)
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: new("https://" + nobody), CABundle: c.CA.Cert}, ConversionReviewVersions: []string{"v1"},
		},
	}
	_, err = c.InstallCRD(t.Context(), crd)
	must(t, err)
	direct, through := connect(t, server, cluster.Admin), connect(t, startPawl(t, c.Endpoints(), "--cache=auto").Endpoint, cluster.Admin)
	things := "/apis/broken.example.com/%s/namespaces/" + s.namespace + "/things"
	direct.succeed(t, post(strings.Replace(things, "%s", "v1", 1), `{"apiVersion": "broken.example.com/v1", "kind": "Thing", "metadata": {"name": "a"}}`))
	broken, healthy := rawRequest{path: strings.Replace(things, "%s", "v2", 1)}, rawRequest{path: s.collection}
	awaitCached(t, through, healthy)

	concurrently(t, map[string]int{"a": 0, "b": 0, "c": 0, "d": 0}, func(t *testing.T, _ int) {
		for range 2 {
			if answer := through.do(t, broken); answer.code == http.StatusOK || !strings.Contains(string(answer.body), "conversion webhook") {
				t.Errorf("not the apiserver's error: %s", answer)
			}
			begun := time.Now()
			if answer := through.succeed(t, healthy); !cacheHit(answer.header) || time.Since(begun) > promptly() {
				t.Errorf("another resource took %s, and was %s", time.Since(begun), answer.header.Get("Pawl-Read"))
			}
		}
	})
}
