package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// openyurt#794: a proxy mishandles a compressed list, or turns a broken one into a short one.
func TestListBodiesArriveWholeOrFail(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server := c.APIServers[0].Endpoint
	direct := connect(t, server, cluster.Admin)
	small, large := configMapsIn(newNamespace(t, c)), configMapsIn(newNamespace(t, c))
	defer deleteFromEtcd(t, c, large)
	fill := func(collection string, count, size int) {
		for i := range count {
			direct.succeed(t, post(collection, fmt.Sprintf(`{"metadata": {"name": "part-%d"}, "data": {"k": %q}}`, i, strings.Repeat("x", size))))
		}
	}
	fill(small, 1, 500)
	fill(large, 50, 100_000)

	var cuts atomic.Int64
	cutter := c.Intercept(server, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.URL.Path != small && r.URL.Path != large {
			forward.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		forward.ServeHTTP(whole, r)
		maps.Copy(w.Header(), whole.Header())
		w.Header().Del("Content-Length")
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
		_ = http.NewResponseController(w).Flush()
		cuts.Add(1)
		panic(http.ErrAbortHandler)
	})
	sound, broken := startPawl(t, []cluster.Endpoint{server}), startPawl(t, []cluster.Endpoint{cutter.Endpoint})

	// assertWhole compares a list with the apiserver's at the same revision.
	assertWhole := func(t *testing.T, request rawRequest, got rawAnswer) {
		var list corev1.ConfigMapList
		must(t, runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), got.body, &list))
		request.path = strings.Replace(request.path, "resourceVersion=0", "resourceVersionMatch=Exact&resourceVersion="+list.ResourceVersion, 1)
		want := direct.succeed(t, request)
		if !bytes.Equal(got.body, want.body) || len(list.Items) == 0 {
			t.Errorf("got %d bytes with %d items, which differ from the %d bytes sent directly", len(got.body), len(list.Items), len(want.body))
		}
		if got, want := got.header.Get("Content-Encoding"), want.header.Get("Content-Encoding"); got != want {
			t.Errorf("the encoding is %q, want %q", got, want)
		}
	}
	requests := map[string]rawRequest{}
	for size, collection := range map[string]string{"1 KB": small, "5 MB": large} {
		for format, accept := range map[string]string{"JSON": acceptJSON, "protobuf": acceptProtobuf} {
			requests[size+" of "+format] = rawRequest{path: collection + "?resourceVersion=0", accept: accept}
			requests[size+" of gzipped "+format] = rawRequest{path: collection + "?resourceVersion=0", accept: accept, gzip: true}
		}
	}
	concurrently(t, requests, func(t *testing.T, request rawRequest) {
		assertWhole(t, request, connect(t, sound.Endpoint, cluster.Admin).succeed(t, request))
		for _, protocol := range []cluster.Protocol{cluster.HTTP1, cluster.HTTP2} {
			if answer, err := connectBy(t, protocol, broken.Endpoint, cluster.Admin).ok(t.Context(), request); err == nil {
				assertWhole(t, request, answer)
			}
		}
	})
	if cuts.Load() == 0 {
		t.Error("no list was cut")
	}
}
