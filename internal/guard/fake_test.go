package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
	testprocess "github.com/pawl-proxy/pawl/test/process"
)

var (
	nodes   = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	events  = schema.GroupVersionResource{Version: "v1", Resource: "events"}
	widgets = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
)

// A history is cluster-scoped objects, by path, and one counter.
type history struct {
	revision consistency.Revision
	objects  map[string]consistency.Sighting
}

// A rig is a guard before a stand-in apiserver, for the faults and the timing that a real one cannot be made to have.
type rig struct {
	*Guard
	t *testing.T

	mu sync.Mutex
	history
	// backend is the service of every APIService, or "" for none.
	backend string
	// fault, if set, may answer a request instead.
	fault func(http.ResponseWriter, *http.Request) bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRig starts no background check, so that the test decides when one runs.
func newRig(t *testing.T) *rig {
	r := &rig{t: t, history: history{revision: 100, objects: map[string]consistency.Sighting{}}}
	server := httptest.NewUnstartedServer(r)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	log := slog.New(slog.DiscardHandler)
	cluster := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	pool, err := upstream.New(upstream.Options{Cluster: cluster, URLs: []string{server.URL}, Log: log})
	must(t, err)
	file, err := ledger.Open(filepath.Join(t.TempDir(), "ledger.db"))
	must(t, err)
	r.Guard, err = New(Config{
		Pool: pool, Ledger: file, Log: log,
		Sessions: func(Match) []string { return nil }, OnIncident: func(Change, ledger.Incident) {},
		Processes: process.NewTable(process.One{}),
		OnEpoch:   func(Match) {},
	})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() { pool.Run(t.Context()) })
	t.Cleanup(func() {
		r.halt()
		running.Wait()
		must(t, file.Close())
	})
	must(t, testprocess.Poll(t.Context(), func(context.Context) error {
		if len(pool.Ready()) == 0 {
			return errUnanswered
		}
		return nil
	}))
	return r
}

func (r *rig) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	fault := r.fault
	r.mu.Unlock()
	if fault != nil && fault(w, request) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	path, name := request.URL.Path, filepath.Base(request.URL.Path)
	switch object := r.objects[path]; {
	case path == "/readyz" || path == "/version":
	case strings.Contains(path, "/apiservices/") && r.backend == "":
		fmt.Fprint(w, `{"spec": {}}`)
	case strings.Contains(path, "/apiservices/"):
		fmt.Fprintf(w, `{"spec": {"service": {"name": %q}}}`, r.backend)
	case request.URL.Query().Has("limit"):
		list := metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: r.revision.String()}}
		name = strings.TrimPrefix(request.URL.Query().Get("fieldSelector"), "metadata.name=")
		for at, object := range r.objects {
			if at == path+"/"+name || request.URL.Query().Get("limit") != "1" && filepath.Dir(at) == path {
				list.Items = append(list.Items, partial(filepath.Base(at), object))
			}
		}
		_ = json.NewEncoder(w).Encode(list)
	case object.Exists():
		_ = json.NewEncoder(w).Encode(partial(name, object))
	default:
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, `{"details": {"name": %q}}`, name)
	}
}

func partial(name string, s consistency.Sighting) metav1.PartialObjectMetadata {
	return metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(s.UID), ResourceVersion: s.Revision.String()}}
}

func pathOf(resource schema.GroupVersionResource, name string) string {
	return apiclient.ObjectURL(upstream.Scope{Resource: resource, Name: name}, apiclient.Quorum).Path
}

// admit starts a request on a new connection.
func (r *rig) admit(verb rules.Verb, resource schema.GroupVersionResource) (context.Context, *Admission) {
	r.t.Helper()
	ctx, pass, err := r.Admit(r.t.Context(), Request{Verb: verb, Resource: resource, Session: "operator", Credential: identity.Own(), Conn: new(Conn)})
	must(r.t, err)
	r.t.Cleanup(pass.Close)
	return ctx, pass
}

// link returns one that carries pawl's own credential.
func (r *rig) link() *upstream.Link {
	r.t.Helper()
	over, err := r.config.Pool.All()[0].Link(r.t.Context(), r.client(identity.Own()).Request(nil, ""))
	must(r.t, err)
	return over
}

// store creates or updates an object behind the guard's back.
func (r *rig) store(resource schema.GroupVersionResource, name string) (meta wire.Meta) {
	r.change(func() {
		r.revision++
		r.objects[pathOf(resource, name)] = consistency.Sighting{UID: "uid-" + name, Revision: r.revision}
		meta = wire.Meta{Name: name, UID: "uid-" + name, ResourceVersion: r.revision.String()}
	})
	return meta
}

// write is store as the guard sees it.
func (r *rig) write(resource schema.GroupVersionResource, names ...string) {
	r.t.Helper()
	for _, name := range names {
		_, pass := r.admit(rules.Write, resource)
		pass.SawObject(r.store(resource, name), rules.Committed)
		pass.Close()
	}
}

// snapshot returns what restores it, with a bump of the revision.
func (r *rig) snapshot() (restore func(bump consistency.Revision)) {
	var saved history
	r.change(func() { saved = history{r.revision, maps.Clone(r.objects)} })
	return func(bump consistency.Revision) {
		r.change(func() { r.history = history{saved.revision + bump, saved.objects} })
	}
}

// checkOnce runs the background tasks of one tick to their end.
func (r *rig) checkOnce() {
	r.t.Helper()
	var tasks []rules.Task
	uses := r.open.uses()
	r.do(func(m *rules.Machine) { tasks = m.Tick(uses) })
	for _, task := range slices.Backward(tasks) {
		must(r.t, r.ask(task, rules.Why{}).Wait(r.t.Context()))
	}
}

// wantIncidents checks the incidents' domains and kinds of evidence.
func (r *rig) wantIncidents(want ...string) {
	r.t.Helper()
	var got []string
	for _, incident := range r.Incidents() {
		got = append(got, incident.Domain+" "+string(incident.Evidence.Kind))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("the incidents are %q, want %q", got, want)
	}
}

func (r *rig) ack() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	_, _, err := r.Acknowledge(ctx, uint64(len(r.Incidents())), ledger.Ack{By: "test"})
	must(r.t, err)
}
