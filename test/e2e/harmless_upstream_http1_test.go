package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// startHTTP1Gateway returns a gateway that speaks only HTTP/1.1. A plain one lends its own rights, as kubectl proxy does.
func startHTTP1Gateway(t *testing.T, c *cluster.Cluster, plain bool) cluster.Endpoint {
	t.Helper()
	server := c.APIServers[0].Endpoint
	target, err := url.Parse(server.URL)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, log.New(io.Discard, "", 0)
	gateway := httptest.NewUnstartedServer(forward)
	gateway.Config.ErrorLog = forward.ErrorLog
	t.Cleanup(func() { _ = gateway.Config.Close() })
	if plain {
		forward.Transport = server.HTTPClient(cluster.Admin, cluster.HTTP2).Transport
		gateway.Start()
		return cluster.Endpoint{URL: gateway.URL}
	}
	forward.Transport = server.HTTPClient(cluster.Anonymous, cluster.HTTP2).Transport
	gateway.TLS = &tls.Config{Certificates: []tls.Certificate{c.CA.Server().TLS()}}
	gateway.StartTLS()
	return cluster.Endpoint{URL: gateway.URL, CA: c.CA.Cert}
}

type roundTripCounter struct {
	http.RoundTripper
	failed *atomic.Int32
}

func (c roundTripCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(r)
	if err == nil && response.StatusCode >= http.StatusInternalServerError {
		c.failed.Add(1)
	}
	return response, err
}

// countingServerErrors counts the 5xx answers that a client gets, including those after which it quietly asks again.
func countingServerErrors(config *rest.Config, failed *atomic.Int32) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return roundTripCounter{next, failed} })
	return config
}

func TestHarmlessHTTP1Gateway(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	concurrently(t, map[string]bool{"plain": true, "TLS": false}, func(t *testing.T, plain bool) {
		gateway := startHTTP1Gateway(t, c, plain)
		t.Run("direct", func(t *testing.T) { wantInformersToWork(t, c, gateway, cluster.Admin) })
		t.Run("pawl", func(t *testing.T) {
			pawl, as := startRelayingPawl(t, []cluster.Endpoint{gateway}, "--heartbeat="+newNamespace(t, c)+"/pawl"), cluster.Admin
			if plain {
				as = pawl.Owner
			}
			wantInformersToWork(t, c, pawl.Endpoint, as)
			adminWant(t, pawl, "status", "speaks only HTTP/1.1")
		})
	})
}

// wantInformersToWork starts 20 informers at once, which must sync and then see a write, with no server error.
func wantInformersToWork(t *testing.T, c *cluster.Cluster, at cluster.Endpoint, as cluster.Credential) {
	t.Helper()
	var failed atomic.Int32
	client, s := kubernetes.NewForConfigOrDie(countingServerErrors(at.Config(as), &failed)), newSubject(t, c, 0)
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var all []cache.SharedIndexInformer
	for range 20 {
		informer := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(s.namespace)).Core().V1().ConfigMaps().Informer()
		running.Go(func() { informer.RunWithContext(ctx) })
		all = append(all, informer)
	}
	await := func(objects int) {
		for i, informer := range all {
			if !cache.WaitForCacheSync(ctx.Done(), func() bool { return informer.HasSynced() && len(informer.GetStore().List()) == objects }) {
				t.Fatalf("informer %d lacks object %d, after %d server errors", i, objects, failed.Load())
			}
		}
	}
	await(1)
	connect(t, at, as).succeed(t, post(s.collection, `{"metadata": {"name": "second"}}`))
	if await(2); failed.Load() > 0 {
		t.Errorf("the informers got %d server errors", failed.Load())
	}
}
