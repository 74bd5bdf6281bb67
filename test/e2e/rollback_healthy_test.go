package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

const rollbackHeartbeat = "/apis/coordination.k8s.io/v1/namespaces/default/leases/pawl"

// A false fence is an outage. Three pawls carry a workload while clients and an administrator do their worst.
func TestRollbackNoIncidentOnAHealthyCluster(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	balanced := []cluster.Endpoint{balance(t, c.Endpoints()...).Endpoint}
	pawls := map[string]*guarded{
		"with the heartbeat":    startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--heartbeat=default/pawl"}}),
		"without the heartbeat": startGuarded(t, pawltest.Options{Upstreams: balanced}),
		"without any rights":    startGuarded(t, pawltest.Options{Upstreams: balanced, As: cluster.User(1)}),
	}
	namespace := newNamespace(t, c)
	for _, p := range pawls {
		configMapShelf(p.Endpoint, namespace).follow(t)
		churn(t, p.Endpoint, c.APIServers[0].Endpoint, namespace)
	}
	for _, step := range []struct {
		name string
		do   func(*testing.T, *cluster.Cluster, map[string]*guarded)
	}{
		{"clients forge revisions", forgeRevisions},
		{"things are deleted behind pawl's back", deleteBehindTheBack},
		{"a conversion webhook is down", breakOneResource},
		{"etcd is compacted and restarted, and apiservers roll", maintain},
	} {
		t.Run(step.name, func(t *testing.T) {
			step.do(t, c, pawls)
			concurrently(t, pawls, func(t *testing.T, p *guarded) {
				p.awaitChecks(t)
				p.wantIncidents(t, 0)
				_, err := configMapShelf(p.Endpoint, namespace).contents(t.Context(), "0")
				must(t, err)
			})
		})
	}
}

// churn creates, changes and deletes one name, through pawl and around it, so that checks race with writes.
func churn(t *testing.T, through, around cluster.Endpoint, namespace string) {
	clients, path := []rawClient{connect(t, through, cluster.Admin), connect(t, around, cluster.Admin)}, configMapsIn(namespace)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			steps := []rawRequest{
				post(path, `{"metadata": {`+stepMetadata(0)+`}}`), stepPatch(path+"/subject", i), {path: path + "/subject"},
				{method: http.MethodDelete, path: path + "/subject"}, {path: path + "/subject"},
			}
			_, _ = clients[i%3/2].try(t.Context(), steps[i%len(steps)]) // The other workloads and the outages make any outcome possible.
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func forgeRevisions(t *testing.T, c *cluster.Cluster, pawls map[string]*guarded) {
	const future = "999999999"
	concurrently(t, pawls, func(t *testing.T, p *guarded) {
		namespace, client := newNamespace(t, c), connect(t, p.Endpoint, cluster.Admin)
		path := configMapsIn(namespace)
		old := revisionOf(t, client.succeed(t, post(path, `{"metadata": {"name": "a"}}`)))
		client.succeed(t, post(path, `{"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}`))
		client.succeed(t, post("/api/v1/namespaces/"+namespace+"/serviceaccounts", `{"metadata": {"name": "a"}}`))
		configMapShelf(p.Endpoint, namespace).update(t, "a")
		forged := `"metadata": {"name": "a", "uid": "forged", "resourceVersion": "` + future + `"}`
		token := base64.RawURLEncoding.EncodeToString([]byte(`{"v": "meta.k8s.io/v1", "rv": ` + future + `, "start": "a"}`))
		requests := map[string]rawRequest{
			"a dry create":           post(path+"?dryRun=All", `{"metadata": {"name": "dry", "resourceVersion": "`+future+`"}}`),
			"a create":               post(path, `{`+forged+`}`),
			"an update":              {method: http.MethodPut, path: path + "/a", body: `{` + forged + `}`},
			"a dry patch":            {method: http.MethodPatch, path: path + "/a?dryRun=All", contentType: mergePatch, body: `{` + forged + `}`},
			"a dry delete":           {method: http.MethodDelete, path: path + "/a", body: `{"kind": "DeleteOptions", "apiVersion": "v1", "dryRun": ["All"]}`},
			"a delete that is held":  {method: http.MethodDelete, path: path + "/held"},
			"a review":               post("/apis/authentication.k8s.io/v1/tokenreviews", `{`+forged+`, "spec": {"token": "x"}}`),
			"a token":                post("/api/v1/namespaces/"+namespace+"/serviceaccounts/a/token", `{"metadata": {"name": "a", "resourceVersion": "`+future+`"}}`),
			"an old list":            {path: path + "?resourceVersionMatch=Exact&resourceVersion=" + old},
			"an old page":            {path: path + "?limit=1&resourceVersion=" + old},
			"a future page":          {path: path + "?limit=1&continue=" + token},
			"an invalid future page": {path: path + "?limit=1&sendInitialEvents=true&continue=" + token},
			"a future list":          {path: path + "?resourceVersion=" + future},
			"a future watch":         {path: path + "?watch=1&timeoutSeconds=3&allowWatchBookmarks=true&resourceVersion=" + future},
			"an old watch":           {path: path + "?watch=1&timeoutSeconds=1&resourceVersion=" + old},
			"an expired watch":       {path: path + "?watch=1&timeoutSeconds=1&resourceVersion=1"},
		}
		concurrently(t, requests, func(t *testing.T, r rawRequest) {
			client.do(t, r)
			client.succeed(t, rawRequest{path: path + "/a"})
		})
		client.succeed(t, rawRequest{path: path})
		if highWater := p.domain(t, "core").GetHighWater(); highWater >= 999999999 {
			t.Errorf("a client moved the high water to %d", highWater)
		}
	})
}

func deleteBehindTheBack(t *testing.T, c *cluster.Cluster, pawls map[string]*guarded) {
	crd, direct := cluster.CRD("deleted.example.com", "Gadget"), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	namespace := newNamespace(t, c)
	remove := func(path string) { direct.succeed(t, rawRequest{method: http.MethodDelete, path: path}) }
	for range 2 {
		gadgets, err := c.InstallCRD(t.Context(), crd)
		must(t, err)
		shelfOf(c.APIServers[0].Endpoint, gadgets, "Gadget", namespace).create(t, "a")
		configMapShelf(c.APIServers[0].Endpoint, namespace).create(t, "a", "b", "c")
		concurrently(t, pawls, func(t *testing.T, p *guarded) {
			configMapShelf(p.Endpoint, namespace).update(t, "a")
			shelfOf(p.Endpoint, gadgets, "Gadget", namespace).update(t, "a")
		})
		remove(configMapsIn(namespace))
		remove("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + crd.Name)
		awaitCode(t, direct, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+crd.Name, http.StatusNotFound)
		remove(rollbackHeartbeat)
		awaitCode(t, direct, rollbackHeartbeat, http.StatusOK)
	}
	direct.succeed(t, rawRequest{method: http.MethodPatch, path: rollbackHeartbeat, contentType: mergePatch, body: `{"spec": {"holderIdentity": "edited"}}`})
	for _, p := range pawls {
		connect(t, p.Endpoint, cluster.Admin).succeed(t, rawRequest{path: "/api/v1/namespaces/" + namespace})
	}
	remove("/api/v1/namespaces/" + namespace)
	direct.succeed(t, rawRequest{method: http.MethodPut, path: "/api/v1/namespaces/" + namespace + "/finalize", body: `{"metadata": {"name": "` + namespace + `"}}`})
	eventually(t, func(ctx context.Context) error {
		answer, err := direct.ok(ctx, rawRequest{path: rollbackHeartbeat})
		if err == nil && strings.Contains(string(answer.body), "edited") {
			err = fmt.Errorf("pawl has not taken its heartbeat back: %s", answer)
		}
		return err
	})
}

func awaitCode(t *testing.T, from rawClient, path string, want int) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		answer, err := from.try(ctx, rawRequest{path: path})
		if err == nil && answer.code != want {
			err = fmt.Errorf("%s: got %s, want %d", path, answer, want)
		}
		return err
	})
}

// breakOneResource makes the newest object of the inventory unreadable.
func breakOneResource(t *testing.T, c *cluster.Cluster, pawls map[string]*guarded) {
	crd, direct := cluster.CRD("broken.example.com", "Gizmo"), c.APIServers[0]
	second := crd.Spec.Versions[0]
	second.Name, second.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, second)
	gizmos, err := c.InstallCRD(t.Context(), crd)
	must(t, err)
	shelfOf(direct.Endpoint, gizmos, "Gizmo", "default").create(t, "a")
	gizmos.Version = "v2"
	for _, p := range pawls {
		shelfOf(p.Endpoint, gizmos, "Gizmo", "default").update(t, "a")
	}
	nobody, err := process.FreeAddr()
	must(t, err)
	crd, err = direct.CRDs(cluster.Admin).Get(t.Context(), crd.Name, metav1.GetOptions{})
	must(t, err)
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: new("https://" + nobody)}, ConversionReviewVersions: []string{"v1"},
	}}
	_, err = direct.CRDs(cluster.Admin).Update(t.Context(), crd, metav1.UpdateOptions{})
	must(t, err)
	for _, p := range pawls {
		awaitCode(t, connect(t, p.Endpoint, cluster.Admin), "/apis/broken.example.com/v2/namespaces/default/gizmos/a", http.StatusInternalServerError)
	}
}

func maintain(t *testing.T, c *cluster.Cluster, _ map[string]*guarded) {
	must(t, c.Etcd.Compact(t.Context()))
	must(t, c.Etcd.Restart(t.Context()))
	awaitStorage(t, c)
	for _, server := range c.APIServers {
		if server.Minor < 34 {
			server.Options.Version = "1.34" // Whoever runs an old version has the means to fetch this one.
		}
		server.Stop()
		must(t, server.Restart(t.Context()))
	}
}
