package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const hotPods = 5000

// hot is a cache of pods with no network on either side.
type hot struct {
	*cache.Cache
	b        *testing.B
	encoding wire.Encoding
	pods     corev1.PodList
	deliver  chan func(wire.Event) error
}

func newHot(b *testing.B, e wire.Encoding) *hot {
	b.Helper()
	h := &hot{b: b, encoding: e, pods: corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, deliver: make(chan func(wire.Event) error, 1)}
	model := &corev1.Pod{}
	h.must(yaml.UnmarshalStrict(modelYAML, model))
	for i := range hotPods {
		pod := copyOf(model, i, 0, hotPods)
		pod.ResourceVersion = "1"
		h.pods.Items = append(h.pods.Items, *pod)
	}
	h.Cache = cache.New(cache.Config{
		Memory: 1 << 30, MaxStaleness: time.Hour, Source: h, BuiltIn: func(string) bool { return true }, Log: slog.New(slog.DiscardHandler),
	})
	h.Name(corev1.Resource("pods"), true)
	b.Cleanup(h.Close)
	h.reader(gzippedList(e))()
	return h
}

func (h *hot) must(err error) {
	if err != nil {
		h.b.Fatal(err)
	}
}

func (h *hot) encode(object runtime.Object) []byte {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), h.encoding.ContentType())
	return []byte(runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), object))
}

func (h *hot) Get(context.Context, cache.Key, string, string, string) (*cache.Response, error) {
	return &cache.Response{
		Response: &upstream.Response{Response: &http.Response{
			StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {h.encoding.ContentType()}}, Body: io.NopCloser(bytes.NewReader(h.encode(&h.pods))),
		}},
		Saw: func(wire.Meta) {}, Listed: func(consistency.Revision) error { return nil },
	}, nil
}

func (h *hot) Follow(ctx context.Context, _ cache.Key, _ consistency.Revision, deliver func(wire.Event) error, _ func() bool) error {
	h.deliver <- deliver
	<-ctx.Done()
	return ctx.Err()
}

// discard counts the bytes of a response.
type discard struct {
	header http.Header
	size   int64
}

func (d *discard) Header() http.Header { return d.header }
func (d *discard) WriteHeader(int)     {}
func (d *discard) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return len(p), nil
}

// reader returns a function that answers a query from the cache, and returns the answer's size.
func (h *hot) reader(q query) func() int64 {
	r := httptest.NewRequest(http.MethodGet, q.uri, nil)
	r.Header.Set("Accept", q.encoding.ContentType())
	if q.gzip {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	info, err := (&request.RequestInfoFactory{APIPrefixes: sets.NewString("api"), GrouplessAPIPrefixes: sets.NewString("api")}).NewRequestInfo(r)
	h.must(err)
	w := &discard{header: http.Header{}}
	return func() int64 {
		clear(w.header)
		w.size = 0
		req, _ := h.Parse(r, info, r.URL.Query())
		need := cache.Need{Requirement: consistency.Requirement{Source: consistency.Recent}, Arrived: time.Now()}
		h.must(h.Find(req, func() bool { return true }).Read(r.Context(), req, need).Send(w))
		return w.size
	}
}

// writer returns a function that passes the next change of a pod through the feed.
func (h *hot) writer() func() {
	deliver, revision := <-h.deliver, 1
	var events []wire.Event
	for i := range 100 {
		object := bytes.TrimSuffix(h.encode(&h.pods.Items[i*7919%hotPods]), []byte("\n"))
		_, meta, err := wire.Inspect(h.encoding, object)
		h.must(err)
		events = append(events, wire.Event{Type: watch.Modified, Meta: meta, Object: object})
	}
	return func() {
		revision++
		event := events[revision%len(events)]
		event.Meta.ResourceVersion = strconv.Itoa(revision)
		h.must(deliver(event))
	}
}

func BenchmarkCache(b *testing.B) {
	queries := sample{namespace: "default", name: podName(0), node: "node-0", label: "app=app-0"}.queries()
	for _, e := range encodings {
		h := newHot(b, e)
		write, gzipped := h.writer(), h.reader(gzippedList(e))
		cases := map[string]func() int64{
			"event":                           func() int64 { write(); return 0 },
			"event, then a gzipped full list": func() int64 { write(); return gzipped() },
		}
		for _, q := range append(queries, gzippedList(e)) {
			if q.encoding == e {
				cases[q.name] = h.reader(q)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			b.Run(fmt.Sprint(e, "/", name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					b.SetBytes(cases[name]())
				}
			})
		}
	}
}

func (*hot) Stalled(cache.Key) bool { return false }
