package cache

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// listTakes is how long a list of the fake takes.
const listTakes = 10 * time.Millisecond

// storage is a fake Source of pods, for what real apiservers do only by chance: lose an event,
// deliver one at an exact moment, or let minutes pass.
type storage struct {
	mu       sync.Mutex
	revision int
	pods     map[string]*corev1.Pod
	log      []watch.Event
	held     bool
	changed  chan struct{}
	refuse   int      // a status for every request
	requests []string // their queries
	// slow, if set, says how much longer a request takes, and late, if set, is the answer to every list.
	slow func(query string) time.Duration
	late []byte
	// stalled is what Stalled reports.
	stalled atomic.Bool
}

func (s *storage) Stalled(Key) bool { return s.stalled.Load() }

func (s *storage) do(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// put writes the pod namespace/name. Its node is its label "node".
func (s *storage) put(key, note string, labels ...string) {
	s.do(func() {
		namespace, name, _ := strings.Cut(key, "/")
		s.revision++
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, UID: types.UID("uid-" + name), ResourceVersion: strconv.Itoa(s.revision),
			Annotations: map[string]string{"note": note}, Labels: map[string]string{},
		}}
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			pod.Labels[key] = value
		}
		pod.Spec.NodeName = pod.Labels["node"]
		kind := watch.Added
		if s.pods[key] != nil {
			kind = watch.Modified
		}
		s.pods[key], s.log = pod, append(s.log, watch.Event{Type: kind, Object: pod})
	})
}

func (s *storage) fill(count, size int) {
	for i := range count {
		s.put(fmt.Sprintf("n/p%05d", i), strings.Repeat(strconv.Itoa(i), size)[:size], fmt.Sprint("node=n", i/50), fmt.Sprint("app=a", i%50))
	}
}

// remove deletes a pod, and loses the event unless told is set.
func (s *storage) remove(key string, told bool) {
	s.do(func() {
		pod := s.pods[key].DeepCopy()
		s.revision++
		pod.ResourceVersion = strconv.Itoa(s.revision)
		if delete(s.pods, key); told {
			s.log = append(s.log, watch.Event{Type: watch.Deleted, Object: pod})
		}
	})
}

func (s *storage) hold(held bool)     { s.do(func() { s.held = held }) }
func (s *storage) writeElsewhere()    { s.do(func() { s.revision++ }) }
func (s *storage) refuseAll(code int) { s.do(func() { s.refuse = code }) }

// asked returns the queries since the last call.
func (s *storage) asked() (queries []string) {
	s.do(func() { queries, s.requests = s.requests, nil })
	return queries
}

func encode(e wire.Encoding, object runtime.Object) []byte {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), e.ContentType())
	return []byte(runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), object.DeepCopyObject()))
}

// list is what an apiserver would answer.
func (s *storage) list(e wire.Encoding, keep func(*corev1.Pod) bool) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.revision)}, Items: []corev1.Pod{}}
	for _, key := range slices.Sorted(maps.Keys(s.pods)) {
		if keep == nil || keep(s.pods[key]) {
			list.Items = append(list.Items, *s.pods[key])
		}
	}
	return encode(e, list)
}

func (k Key) has(pod *corev1.Pod) bool { return k.Namespace == "" || pod.Namespace == k.Namespace }

func (s *storage) Get(ctx context.Context, key Key, _, query, _ string) (*Response, error) {
	w, e := httptest.NewRecorder(), key.Encoding
	w.Header().Set("Content-Type", e.ContentType())
	w.Header().Add("Warning", `299 - "old"`)
	var refuse int
	var late []byte
	takes := listTakes
	s.do(func() {
		option, _, _ := strings.Cut(query, "&")
		s.requests, refuse = append(s.requests, option), s.refuse
		if late = s.late; s.slow != nil {
			takes += s.slow(query)
		}
	})
	switch {
	case refuse != 0:
		w.WriteHeader(refuse)
	case strings.HasPrefix(query, "watch"):
		_, _ = w.Write(s.shortWatch(key, query))
	case late != nil:
		_, _ = w.Write(late)
	default:
		_, _ = w.Write(s.list(e, func(pod *corev1.Pod) bool { return query == "" && key.has(pod) }))
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	answer := &upstream.Response{Response: w.Result()}
	if err := apiclient.ErrorOf(answer); err != nil {
		return nil, err
	}
	return &Response{Response: answer, Saw: func(wire.Meta) {}, Listed: func(consistency.Revision) error { return nil }}, nil
}

// shortWatch is the events after a query's revision, and then a bookmark if storage has moved past them.
func (s *storage) shortWatch(key Key, query string) (frames []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	options, _ := url.ParseQuery(query)
	from, _ := strconv.Atoi(options.Get("resourceVersion"))
	e, last := key.Encoding, from
	for _, event := range s.log {
		pod := event.Object.(*corev1.Pod)
		if revision, _ := strconv.Atoi(pod.ResourceVersion); revision > from && key.has(pod) {
			frames, last = wire.AppendFrame(frames, e, event.Type, bytes.TrimSuffix(encode(e, pod), []byte("\n"))), revision
		}
	}
	if s.revision > last {
		frames = wire.AppendFrame(frames, e, watch.Bookmark, wire.Bookmark(e, wire.Type{APIVersion: "v1", Kind: "Pod"}, strconv.Itoa(s.revision), false))
	}
	return frames
}

func (s *storage) Follow(ctx context.Context, key Key, from consistency.Revision, deliver func(wire.Event) error, _ func() bool) error {
	for next := 0; ; {
		s.mu.Lock()
		events, changed := s.log[next:], s.changed
		if s.held {
			events = nil
		}
		s.mu.Unlock()
		for _, event := range events {
			pod := event.Object.(*corev1.Pod)
			if revision, _ := consistency.ParseRevision(pod.ResourceVersion); revision > from && key.has(pod) {
				object := bytes.TrimSuffix(encode(key.Encoding, pod), []byte("\n"))
				kind, meta, _ := wire.Inspect(key.Encoding, object)
				if err := deliver(wire.Event{Type: event.Type, Kind: kind, Meta: meta, Object: object}); err != nil {
					return err
				}
			}
		}
		next += len(events)
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// rig is a cache on a fake storage, in which pods are named.
type rig struct {
	*Cache
	*storage
	t      testing.TB
	header http.Header
}

func newRig(t testing.TB, adjust ...func(*Config)) *rig {
	s := &storage{revision: 1, pods: map[string]*corev1.Pod{}, changed: make(chan struct{})}
	config := Config{
		Memory: 512 << 20, MaxStaleness: 5 * time.Second, Log: slog.New(slog.DiscardHandler),
		Source:  s,
		BuiltIn: func(group string) bool { return !strings.Contains(group, "example") },
	}
	for _, change := range adjust {
		change(&config)
	}
	r := &rig{Cache: New(config), storage: s, t: t, header: http.Header{}}
	if !config.Auto {
		r.Name(pods, true)
	}
	t.Cleanup(r.Close)
	return r
}

func auto(config *Config) { config.Auto = true }

var requestInfos = &request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (r *rig) parse(uri string) (*Request, bool) {
	req := httptest.NewRequest(http.MethodGet, uri, nil)
	req.Header = r.header
	info, err := requestInfos.NewRequestInfo(req)
	must(r.t, err)
	return r.Parse(req, info, req.URL.Query())
}

func (r *rig) find(uri string) (*Request, *Collection) {
	req, ok := r.parse("/api/v1/" + uri)
	equal(r.t, true, ok)
	return req, r.Find(req, func() bool { return true })
}

func quorum() Need {
	// Fake time stands still, and a proof must begin after the read arrived.
	return Need{Requirement: consistency.Requirement{Source: consistency.Quorum}, Arrived: time.Now().Add(-1)}
}

func recent(atLeast consistency.Revision) Need {
	return Need{Requirement: consistency.Requirement{Source: consistency.Recent, AtLeast: atLeast}, Arrived: time.Now()}
}

// read returns the cache's answer, or nil if it declines.
func (r *rig) read(uri string, need Need) *Answer {
	req, col := r.find(uri)
	if col == nil {
		return nil
	}
	return col.Read(r.t.Context(), req, need)
}

// body sends an answer and undoes its compression.
func (r *rig) body(answer *Answer) string {
	r.t.Helper()
	if answer == nil {
		r.t.Fatal("the cache declined")
	}
	w := httptest.NewRecorder()
	must(r.t, answer.Send(w))
	equal(r.t, strconv.Itoa(w.Body.Len()), w.Header().Get("Content-Length"))
	equal(r.t, `299 - "old"`, w.Header().Get("Warning"))
	if w.Header().Get("Content-Encoding") != "gzip" {
		return w.Body.String()
	}
	unzip, err := gzip.NewReader(w.Body)
	must(r.t, err)
	unzip.Multistream(false)
	plain, err := io.ReadAll(unzip)
	must(r.t, err)
	equal(r.t, 0, w.Body.Len())
	return string(plain)
}

// isCurrent checks that a quorum list from the cache equals storage, and returns how it was proved.
func (r *rig) isCurrent() string {
	r.t.Helper()
	answer := r.read("pods", quorum())
	if got, want := r.body(answer), r.storage.list(answer.request.Encoding(), nil); got != string(want) {
		r.t.Fatalf("got\n%.2000q\nwant\n%.2000q", got, want)
	}
	return answer.Proof.Kind
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
