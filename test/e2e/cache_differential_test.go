package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// A cacheSubject is a resource to write and read at random.
type cacheSubject struct {
	group, resource string
	// body is an object's members after its metadata, with a place for a node's name.
	body       string
	namespaces []string
	accepts    []string
	fields     []string
}

var (
	cacheLabelSelectors = []string{"", "", "app=a", "app!=a", "app in (a,b)", "app=b,tier=x", "tier", "!tier", "app=none", "app=="}
	cacheFieldSelectors = []string{"", "", "metadata.name=o1", "metadata.name!=o1", "metadata.namespace=one", "metadata.namespace!=one", "spec.unknown=1"}
)

// TestCacheAnswersAsTheApiserverDoes makes seeded random writes and reads, and compares every answer.
func TestCacheAnswersAsTheApiserverDoes(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	direct := connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	_, err := c.InstallCRD(t.Context(), cluster.CRD("cache.example.com", "Widget"))
	must(t, err)
	// The order of keys differs from that of namespaces: "one-two/" comes before "one/".
	namespaces, both := []string{"one", "one-two"}, []string{acceptJSON, acceptProtobuf}
	for _, name := range namespaces {
		direct.succeed(t, post("/api/v1/namespaces", `{"metadata": {"name": "`+name+`"}}`))
	}
	subjects := map[string]cacheSubject{
		"pods": {
			group: "/api/v1", resource: "pods", namespaces: namespaces, accepts: both,
			body:   `"spec": {"nodeName": %q, "containers": [{"name": "c", "image": "i"}]}`,
			fields: []string{"spec.nodeName=n1", "spec.nodeName=", "spec.nodeName!=n1", "status.phase=Pending"},
		},
		"custom": {
			group: "/apis/cache.example.com/v1", resource: "widgets", namespaces: namespaces, accepts: []string{acceptJSON, acceptProtobuf + "," + acceptJSON},
			body: `"apiVersion": "cache.example.com/v1", "kind": "Widget", "aaa": {"kind": "<decoy>", "metadata": {"name": %q}}`,
		},
		"cluster-scoped": {group: "/api/v1", resource: "nodes", namespaces: []string{""}, accepts: both, body: `"spec": {"providerID": %q}`},
	}
	pawls := []rawClient{
		connect(t, startPawl(t, c.Endpoints(), "--cache=auto").Endpoint, cluster.Admin),
		connect(t, startPawl(t, c.Endpoints(), "--cache=po,Widget.cache.example.com,nodes", "--etcd-endpoints="+c.Etcd.URLs()[0]).Endpoint, cluster.Admin),
	}
	// One at a time: while another resource is written, each quorum list waits 100 ms.
	for name, s := range subjects {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(6, uint64(len(s.resource))))
			(&cacheRun{cacheSubject: s, t: t, random: random, direct: direct, pawls: pawls, exists: map[string]bool{}}).run()
		})
	}
}

func (r *cacheRun) run() {
	r.write()
	compareWatches := r.openWatches()
	for range scaledForRace(45) {
		r.write()
		r.read()
		r.read()
	}
	compareWatches()
	if r.hits*4 < r.reads {
		r.t.Errorf("the cache answered only %d of %d reads", r.hits, r.reads)
	}
}

type cacheRun struct {
	cacheSubject
	t           *testing.T
	random      *rand.Rand
	direct      rawClient
	pawls       []rawClient
	exists      map[string]bool
	reads, hits int
}

func (r *cacheRun) pick(choices ...string) string { return choices[r.random.IntN(len(choices))] }

func (r *cacheRun) collection(namespace string) string {
	if namespace == "" {
		return r.group + "/" + r.resource
	}
	return r.group + "/namespaces/" + namespace + "/" + r.resource
}

// write goes past pawl, which therefore knows nothing of it.
func (r *cacheRun) write() {
	collection, name := r.collection(r.pick(r.namespaces...)), fmt.Sprint("o", r.random.IntN(5))
	path := collection + "/" + name
	metadata := fmt.Sprintf(`"metadata": {"name": %q, "labels": {"app": %q, "tier": %s}, "annotations": {"pad": %q}}`,
		name, r.pick("a", "b", ""), r.pick(`"x"`, `"y"`, "null"), strings.Repeat(r.pick("é", "<", "x"), r.random.IntN(12<<10)))
	switch {
	case !r.exists[path]:
		metadata = strings.Replace(metadata, `, "tier": null`, "", 1)
		r.direct.succeed(r.t, post(collection, "{"+metadata+","+fmt.Sprintf(r.body, r.pick("", "n1", "n2"))+"}"))
		r.exists[path] = true
	case r.random.IntN(4) == 0:
		r.direct.succeed(r.t, rawRequest{method: http.MethodDelete, path: path + "?gracePeriodSeconds=0"})
		r.exists[path] = false
	default:
		r.direct.succeed(r.t, rawRequest{method: http.MethodPatch, path: path, contentType: mergePatch, body: "{" + metadata + "}"})
	}
}

func (r *cacheRun) selection() (collection string, query url.Values) {
	query = url.Values{"labelSelector": {r.pick(cacheLabelSelectors...)}, "fieldSelector": {r.pick(append(r.fields, cacheFieldSelectors...)...)}}
	return r.collection(r.pick("", "", "", "one", r.pick(r.namespaces...))), query
}

// read compares a quorum read, and then the same at revision 0, which the first has made as fresh.
func (r *cacheRun) read() {
	collection, query := r.selection()
	if r.random.IntN(8) == 0 {
		query.Set("limit", r.pick("2", "500"))
	}
	request := rawRequest{path: collection + "?" + query.Encode(), accept: r.pick(r.accepts...), gzip: r.random.IntN(2) == 0}
	r.compare(request, "")
	if query.Has("limit") {
		return
	}
	for _, pawl := range r.pawls {
		pawl.succeed(r.t, rawRequest{path: r.collection("") + "?labelSelector=none", accept: request.accept})
	}
	r.compare(request, "&resourceVersion=0")
	request.path = fmt.Sprintf("%s/o%d?", r.collection(r.pick(r.namespaces...)), r.random.IntN(5))
	r.compare(request, "resourceVersion=0")
}

func (r *cacheRun) compare(request rawRequest, option string) {
	want := r.direct.do(r.t, request)
	request.path += option
	for _, pawl := range r.pawls {
		got := pawl.do(r.t, request)
		if err := cacheDiff(want, got); err != nil {
			r.t.Fatalf("%s as %s:\n%v", request.path, request.accept, err)
		}
		if r.reads++; cacheHit(got.header) {
			r.hits++
		}
	}
}

// openWatches starts watches on the cache. Its result compares them with the apiserver's.
func (r *cacheRun) openWatches() (compare func()) {
	checks := map[string]func(*testing.T){}
	for _, accept := range r.accepts {
		for _, pawl := range r.pawls {
			awaitCached(r.t, pawl, rawRequest{path: r.collection(""), accept: accept})
		}
	}
	from := revisionOf(r.t, r.direct.succeed(r.t, rawRequest{path: r.collection("")}))
	selectors := []string{"", "labelSelector=app%3Da", "labelSelector=!tier", "fieldSelector=metadata.name%3Do1"}
	if r.resource == "pods" {
		selectors = append(selectors, "fieldSelector=spec.nodeName%3Dn1")
	}
	for i, selector := range selectors {
		request := rawRequest{
			path:   r.collection(r.pick("", r.namespaces[0])) + "?watch=1&resourceVersion=" + from + "&" + selector,
			accept: r.accepts[i%len(r.accepts)],
		}
		got, want := r.record(r.pawls[r.random.IntN(len(r.pawls))], request, true), r.record(r.direct, request, false)
		checks[request.path] = func(t *testing.T) { r.compareEvents(t, request, want, got) }
	}
	return func() { concurrently(r.t, checks, func(t *testing.T, check func(*testing.T)) { check(t) }) }
}

// record reads a watch in the background, so that its server never finds it stalled.
func (r *cacheRun) record(from rawClient, request rawRequest, cached bool) <-chan []byte {
	response, err := from.open(r.t.Context(), request)
	must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	if cacheHit(response.Header) != cached {
		r.t.Fatalf("%s: %s, %s", request.path, response.Status, response.Header.Get("Pawl-Read"))
	}
	frames, e := make(chan []byte, 1000), wire.EncodingOf(response.Header.Get("Content-Type"))
	go func() {
		defer close(frames)
		events := wire.NewEventReader(response.Body, e)
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			frames <- wire.AppendFrame(nil, e, event.Type, event.Object)
		}
	}()
	return frames
}

// compareEvents takes the number of events from a replay, and then that many from each live watch.
func (r *cacheRun) compareEvents(t *testing.T, request rawRequest, want, got <-chan []byte) {
	request.path += "&timeoutSeconds=1"
	replay := r.direct.succeed(t, request)
	events := wire.NewEventReader(bytes.NewReader(replay.body), wire.EncodingOf(replay.header.Get("Content-Type")))
	count := 0
	for _, err := events.Next(); err == nil; _, err = events.Next() {
		if direct, cached := <-want, <-got; !bytes.Equal(direct, cached) {
			t.Fatalf("event %d\ndirect: %.400q\ncache:  %.400q", count, direct, cached)
		}
		count++
	}
	if count == 0 && !strings.Contains(request.path, "Selector") {
		t.Error("the watch had no events")
	}
}
