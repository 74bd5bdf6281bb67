package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// decodeStatus reads an answer as the media type that it claims to be.
func decodeStatus(t *testing.T, answer rawAnswer) (mediaType string, status *metav1.Status) {
	t.Helper()
	mediaType, _, err := mime.ParseMediaType(answer.header.Get("Content-Type"))
	must(t, err)
	codec, ok := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	if !ok {
		t.Fatalf("%s is not a Kubernetes media type: %s", mediaType, answer)
	}
	object, err := runtime.Decode(codec.Serializer, answer.body)
	must(t, err)
	if status, ok = object.(*metav1.Status); !ok {
		t.Fatalf("got a %T, want a Status", object)
	}
	return mediaType, status
}

func TestUpstreamsDownAtStart(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	server := c.APIServers[0]
	server.Kill()
	pawl := startPawl(t, c.Endpoints())
	client, list := connect(t, pawl.Endpoint, cluster.Admin), configMapsIn("default")+"?resourceVersion=0"

	type refusal struct {
		rawRequest
		mediaType string
	}
	concurrently(t, map[string]refusal{
		"JSON":               {rawRequest{path: list, accept: acceptJSON}, acceptJSON},
		"protobuf":           {rawRequest{path: list, accept: acceptProtobuf + "," + acceptJSON}, acceptProtobuf},
		"protobuf metadata":  {rawRequest{path: list, accept: acceptProtobuf + asMetadataList}, acceptProtobuf},
		"YAML":               {rawRequest{path: list, accept: "application/yaml"}, "application/yaml"},
		"Table":              {rawRequest{path: list, accept: acceptJSON + asTable}, acceptJSON},
		"anything":           {rawRequest{path: list, accept: "*/*"}, acceptJSON},
		"nothing asked":      {rawRequest{path: list}, acceptJSON},
		"a watch":            {rawRequest{path: list + "&watch=true"}, acceptJSON},
		"discovery":          {rawRequest{path: "/apis"}, acceptJSON},
		"a write never sent": {post(configMapsIn("default"), `{"metadata": {"name": "early"}}`), acceptJSON},
	}, func(t *testing.T, want refusal) {
		answer := client.do(t, want.rawRequest)
		mediaType, status := decodeStatus(t, answer)
		if answer.code != http.StatusServiceUnavailable || status.Code != http.StatusServiceUnavailable || answer.header.Get("Retry-After") == "" {
			t.Errorf("got %s with Retry-After %q, want a 503 to retry", answer, answer.header.Get("Retry-After"))
		}
		if mediaType != want.mediaType {
			t.Errorf("the Status is in %s, want %s", mediaType, want.mediaType)
		}
	})

	must(t, server.Restart(t.Context()))
	eventually(t, func(ctx context.Context) error {
		_, err := client.ok(ctx, rawRequest{path: list})
		return err
	})
}

func countItems(t *testing.T, list rawAnswer) int {
	t.Helper()
	var decoded metav1.PartialObjectMetadataList
	must(t, json.Unmarshal(list.body, &decoded))
	return len(decoded.Items)
}

// teleport#57766: an apiserver sheds connections with GOAWAY, and a proxy fails the writes that were on their way.
func TestWritesSurviveGoaway(t *testing.T) {
	t.Parallel()
	const creates = 2000
	c := cluster.New(t, cluster.Options{Flags: []string{"--goaway-chance=0.02"}})
	counter := balance(t, c.Endpoints()...)
	client := connect(t, startPawl(t, []cluster.Endpoint{counter.Endpoint}).Endpoint, cluster.Admin)
	collection := configMapsIn(newNamespace(t, c))

	createMany(t, client, collection, creates)
	if got := countItems(t, client.succeed(t, rawRequest{path: collection})); got != creates {
		t.Errorf("%d creates made %d objects", creates, got)
	}
	if _, dials := counter.Connections(); dials < 10 {
		t.Errorf("pawl dialled only %d times, so the apiserver sent too few GOAWAYs to test anything", dials)
	}
}

func TestWriteWithUnknownOutcomeIsNotSentAgain(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	direct := c.APIServers[0].Endpoint
	for name, cut := range map[string]func(*cluster.Balancer){
		"its stream is reset":      func(*cluster.Balancer) {},
		"its connection is closed": func(b *cluster.Balancer) { b.Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			namespace := newNamespace(t, c)
			var link atomic.Pointer[cluster.Balancer]
			cutter := c.Intercept(direct, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
				if r.Method != http.MethodPost || r.URL.Path != configMapsIn(namespace) {
					forward.ServeHTTP(w, r)
					return
				}
				forward.ServeHTTP(httptest.NewRecorder(), r)
				cut(link.Load())
				panic(http.ErrAbortHandler)
			})
			link.Store(balance(t, cutter.Endpoint))
			// pawl has a healthy upstream to retry on, and client-go would retry on a Retry-After.
			pawl := startPawl(t, []cluster.Endpoint{link.Load().Endpoint, direct})
			_, err := pawl.Client(cluster.Admin).CoreV1().ConfigMaps(namespace).Create(t.Context(),
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "once-"}}, metav1.CreateOptions{})
			if err == nil {
				t.Error("the create succeeded, though its answer was lost")
			}
			if got := countItems(t, connect(t, direct, cluster.Admin).succeed(t, rawRequest{path: configMapsIn(namespace)})); got != 1 {
				t.Errorf("one create made %d objects", got)
			}
		})
	}
}

// kubernetes#135279: an apiserver retires a connection after one bad token, so a proxy that mixes callers dials ever more.
func TestBadTokensDoNotRetireOthersConnections(t *testing.T) {
	t.Parallel()
	const few = 10 // With those of the twin and of probes, on a slow machine.
	c := sharedCluster(t)

	counter := balance(t, c.APIServers[0].Endpoint)
	plain := c.Intercept(counter.Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) { forward.ServeHTTP(w, r) })
	if open := watchAmidBadTokens(t, c, plain.Endpoint, counter); open <= few {
		t.Errorf("a plain proxy holds only %d upstream connections, so the fault did not show", open)
	}

	counter = balance(t, c.APIServers[0].Endpoint)
	if open := watchAmidBadTokens(t, c, startPawl(t, []cluster.Endpoint{counter.Endpoint}).Endpoint, counter); open > few {
		t.Errorf("pawl holds %d upstream connections, want at most %d", open, few)
	}
}

// watchAmidBadTokens opens 100 watches, checks that all work, and counts the connections behind the proxy.
func watchAmidBadTokens(t *testing.T, c *cluster.Cluster, proxy cluster.Endpoint, counter *cluster.Balancer) int {
	t.Helper()
	namespace := newNamespace(t, c)
	configMaps := proxy.Client(newUser(t, c, allRights)).CoreV1().ConfigMaps(namespace)
	list, err := configMaps.List(t.Context(), metav1.ListOptions{})
	must(t, err)
	var watches []watch.Interface
	for i := range 100 {
		w, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
		must(t, err)
		defer w.Stop()
		watches = append(watches, w)
		if i%4 == 0 {
			stranger := connect(t, proxy, cluster.Credential{Token: fmt.Sprint("expired-", i%8)})
			if answer := stranger.do(t, rawRequest{path: configMapsIn(namespace)}); answer.code != http.StatusUnauthorized {
				t.Fatalf("a bad token got %s, want 401", answer)
			}
		}
	}
	_, err = configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "news"}}, metav1.CreateOptions{})
	must(t, err)
	for i, w := range watches {
		select {
		case event := <-w.ResultChan():
			if event.Type != watch.Added {
				t.Fatalf("watch %d got %+v, want the new object", i, event)
			}
		case <-time.After(time.Minute):
			t.Fatalf("watch %d got nothing", i)
		}
	}
	open, _ := counter.Connections()
	return open
}

// controller-runtime#3092: a controller loses its leadership because the renewal waits behind lists.
func TestLeasesPassAStormOfLists(t *testing.T) {
	t.Parallel()
	const crowd = 300
	c := sharedCluster(t)
	namespace := newNamespace(t, c)
	var waiting atomic.Int64
	stuck := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/configmaps") && !r.URL.Query().Has("watch") {
			waiting.Add(1)
			<-r.Context().Done()
			waiting.Add(-1)
			return
		}
		forward.ServeHTTP(w, r)
	})
	client := connect(t, startPawl(t, []cluster.Endpoint{stuck.Endpoint}).Endpoint, newUser(t, c, allRights))
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases"
	client.succeed(t, post(leases, `{"metadata": {"name": "subject"}}`))

	var storm sync.WaitGroup
	defer storm.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var sent atomic.Int64
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent.Add(1) }})
	for i := range crowd {
		storm.Go(func() {
			list := fmt.Sprintf("%s?resourceVersion=0&labelSelector=shard%%3D%d", configMapsIn(namespace), i)
			_, _ = client.try(ctx, rawRequest{path: list}) // It can only time out.
		})
	}
	eventually(t, func(context.Context) error {
		if sent.Load() < crowd || waiting.Load() == 0 {
			return fmt.Errorf("%d lists sent, %d at the apiserver", sent.Load(), waiting.Load())
		}
		return nil
	})

	// No list can finish, so a renewal that waited for one would miss a leader's default deadline of 10 s.
	for step := range 3 {
		for _, request := range []rawRequest{{path: leases + "/subject?resourceVersion=0"}, stepPatch(leases+"/subject", step)} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			_, err := client.ok(ctx, request)
			cancel()
			must(t, err)
		}
	}
	if got := waiting.Load(); got > crowd/2 {
		t.Errorf("%d of %d upgraded lists reached the apiserver at once, want most to queue in pawl", got, crowd)
	}
}
