package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

var rollbackConfigMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

// A guarded is a pawl whose incidents a test follows.
type guarded struct {
	*pawltest.Pawl
	admin pawlv1.StatusServiceClient
	// redial spares gRPC's pause after a restart.
	redial func()
}

func startGuarded(t *testing.T, options pawltest.Options) *guarded {
	t.Helper()
	p := pawltest.New(t, options)
	g := &guarded{Pawl: p}
	g.redial = func() { g.admin = pawlv1.NewStatusServiceClient(adminDial(t, p, insecure.NewCredentials())) }
	g.redial()
	return g
}

// crash is kill -9 and a new start.
func (g *guarded) crash(t *testing.T) {
	t.Helper()
	must(t, g.Restart(t.Context()))
	g.redial()
}

func (g *guarded) rollbacks(t *testing.T) *pawlv1.RollbackStatus {
	t.Helper()
	status, err := g.admin.GetStatus(adminContext(t, g.Owner), &pawlv1.GetStatusRequest{})
	must(t, err)
	return status.GetRollbacks()
}

// domain returns a domain's status, or nil.
func (g *guarded) domain(t *testing.T, name string) *pawlv1.Domain {
	t.Helper()
	for _, domain := range g.rollbacks(t).GetDomains() {
		if domain.GetName() == name {
			return domain
		}
	}
	return nil
}

// awaitChecks waits until the background check has had time to find whatever there is to find.
func (g *guarded) awaitChecks(t *testing.T) {
	t.Helper()
	since := time.Now().Add(1500 * time.Millisecond)
	eventually(t, func(context.Context) error {
		if core := g.domain(t, ledger.CoreDomain); core.GetOpenIncident() == 0 && core.GetLastCheck().AsTime().Before(since) {
			return errors.New("no new check has passed")
		}
		return nil
	})
}

// wantIncidents waits for so many incidents, fails if there are more, and returns the last with its losses.
func (g *guarded) wantIncidents(t *testing.T, count int) (last *pawlv1.Incident) {
	t.Helper()
	ctx := adminContext(t, g.Owner)
	eventually(t, func(context.Context) error {
		list, err := g.admin.ListIncidents(ctx, &pawlv1.ListIncidentsRequest{})
		must(t, err)
		switch all := list.GetIncidents(); {
		case len(all) > count:
			t.Fatalf("want %d incidents, and there are more: %v", count, all)
		case len(all) < count || count > 0 && !all[count-1].GetSurveyed():
			return fmt.Errorf("want %d surveyed incidents, got %v", count, all)
		case count > 0:
			whole, err := g.admin.GetIncident(ctx, &pawlv1.GetIncidentRequest{Id: all[count-1].GetId()})
			last = whole.GetIncident()
			return err
		}
		return nil
	})
	return last
}

// ack returns the warnings.
func (g *guarded) ack(t *testing.T, incident *pawlv1.Incident, allowPoisoned bool) string {
	t.Helper()
	done, err := g.admin.AcknowledgeIncident(adminContext(t, g.Owner),
		&pawlv1.AcknowledgeIncidentRequest{Id: incident.GetId(), AllowPoisoned: allowPoisoned})
	must(t, err)
	return strings.Join(done.GetWarnings(), "\n")
}

// awaitStored waits until a kill -9 would not lose what the ledger should know.
func (g *guarded) awaitStored(t *testing.T, known func(ledger.Object) bool) {
	t.Helper()
	copied := filepath.Join(t.TempDir(), "ledger.db")
	eventually(t, func(context.Context) error {
		content, err := os.ReadFile(filepath.Join(g.StateDir, "ledger.db"))
		must(t, errors.Join(err, os.WriteFile(copied, content, 0o600)))
		file, err := ledger.Open(copied)
		if err != nil {
			return err // It was copied in the middle of a write.
		}
		defer file.Close()
		records, err := file.Load()
		if err == nil && !slices.ContainsFunc(records.Objects, known) {
			err = errors.New("the ledger does not hold the object")
		}
		return err
	})
}

// want503 makes a request on a new connection, whose answer must be 503 and hold a text.
func want503(t *testing.T, to cluster.Endpoint, r rawRequest, text string) {
	t.Helper()
	var answer rawAnswer
	eventually(t, func(context.Context) error {
		// After a restore an apiserver may rebuild its watch cache, and says 429 meanwhile.
		if answer = connect(t, to, cluster.Admin).do(t, r); answer.code == http.StatusTooManyRequests {
			return fmt.Errorf("%s %s: %s", r.method, r.path, answer)
		}
		return nil
	})
	if answer.code != http.StatusServiceUnavailable || !strings.Contains(string(answer.body), text) {
		t.Errorf("%s %s: got %s, want 503 with %q", r.method, r.path, answer, text)
	}
}

// wantPoisonRefused lists until the 503 names the poison. On a slow machine the test for it may first get no answer.
func wantPoisonRefused(t *testing.T, to cluster.Endpoint, path string) {
	t.Helper()
	client := connect(t, to, cluster.Admin)
	eventually(t, func(context.Context) error {
		answer := client.do(t, rawRequest{path: path})
		if answer.code != http.StatusServiceUnavailable {
			t.Fatalf("a poisoned apiserver's list was answered with %s", answer)
		}
		return lacking(string(answer.body), "restart it")
	})
}

// fatesIn maps the names of an incident's losses in one namespace to their fates.
func fatesIn(incident *pawlv1.Incident, namespace string) map[string]string {
	fates := map[string]string{}
	for _, loss := range incident.GetLosses() {
		if loss.GetNamespace() == namespace {
			fates[loss.GetName()] = loss.GetFate()
		}
	}
	return fates
}

func wantSame(t *testing.T, what string, want, got map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// A shelf is one resource in one namespace, through one endpoint.
type shelf struct {
	dynamic.ResourceInterface
	kind schema.GroupVersionKind
}

func shelfOf(at cluster.Endpoint, resource schema.GroupVersionResource, kind, namespace string) shelf {
	return shelf{at.Dynamic(cluster.Admin).Resource(resource).Namespace(namespace), resource.GroupVersion().WithKind(kind)}
}

func configMapShelf(at cluster.Endpoint, namespace string) shelf {
	return shelfOf(at, rollbackConfigMaps, "ConfigMap", namespace)
}

func (s shelf) create(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(s.kind)
		object.SetName(name)
		_, err := s.Create(t.Context(), object, metav1.CreateOptions{})
		must(t, err)
	}
}

func (s shelf) update(t *testing.T, name string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"at": "%d"}}}`, time.Now().UnixNano())
	_, err := s.Patch(t.Context(), name, mergePatch, patch, metav1.PatchOptions{})
	must(t, err)
}

func (s shelf) remove(t *testing.T, name string) {
	t.Helper()
	must(t, s.Delete(t.Context(), name, metav1.DeleteOptions{}))
}

// contents maps names to UIDs and revisions.
func (s shelf) contents(ctx context.Context, resourceVersion string) (map[string]string, error) {
	list, err := s.List(ctx, metav1.ListOptions{ResourceVersion: resourceVersion})
	if err != nil {
		return nil, err
	}
	contents := map[string]string{}
	for i := range list.Items {
		contents[list.Items[i].GetName()] = versionOf(&list.Items[i])
	}
	return contents, nil
}

func versionOf(object metav1.Object) string {
	return string(object.GetUID()) + "@" + object.GetResourceVersion()
}

// A follower is a real informer whose connection a test can take away.
type follower struct {
	cache.SharedIndexInformer

	mu      sync.Mutex
	offline bool
	current watch.Interface
}

func (s shelf) follow(t *testing.T) *follower {
	t.Helper()
	f := &follower{}
	f.SharedIndexInformer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return persist(ctx, f, func() (runtime.Object, error) { return s.List(ctx, options) })
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := persist(ctx, f, func() (watch.Interface, error) { return s.Watch(ctx, options) })
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.current = events; err == nil && f.offline {
				events.Stop()
			}
			return events, err
		},
	}, &unstructured.Unstructured{}, 0, nil)
	must(t, f.SetWatchErrorHandlerWithContext(func(context.Context, *cache.Reflector, error) {}))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { f.RunWithContext(t.Context()) })
	f.awaitEqual(t, s)
	return f
}

// persist asks again through an outage, sooner than an informer's growing pauses would.
func persist[T any](ctx context.Context, f *follower, ask func() (T, error)) (answer T, err error) {
	for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		f.mu.Lock()
		offline := f.offline
		f.mu.Unlock()
		if offline {
			continue
		}
		if answer, err = ask(); !apierrors.IsServiceUnavailable(err) && !utilnet.IsConnectionRefused(err) {
			return answer, err
		}
	}
	return answer, ctx.Err()
}

func (f *follower) setOffline(offline bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.offline = offline; offline && f.current != nil {
		f.current.Stop()
	}
}

func (f *follower) contents() map[string]string {
	contents := map[string]string{}
	for _, item := range f.GetStore().List() {
		if object, ok := item.(metav1.Object); ok {
			contents[object.GetName()] = versionOf(object)
		}
	}
	return contents
}

func (f *follower) awaitEqual(t *testing.T, truth shelf) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		want, err := truth.contents(ctx, "")
		if got := f.contents(); err == nil && (!f.HasSynced() || !maps.Equal(want, got)) {
			return fmt.Errorf("the informer has %v at revision %s, and storage %v", got, f.LastSyncResourceVersion(), want)
		}
		return err
	})
}

// overtake writes past a revision, around the apiservers.
func overtake(t *testing.T, etcd *cluster.Etcd, revision int64) {
	t.Helper()
	for reached := int64(0); reached <= revision+20; {
		written, err := etcd.Client.Put(t.Context(), "/filler", "")
		must(t, err)
		reached = written.Header.Revision
	}
}

func snapshotOf(t *testing.T, etcd *cluster.Etcd) string {
	t.Helper()
	snapshot, err := etcd.Snapshot(t.Context())
	must(t, err)
	return snapshot
}

// awaitStorage waits until every apiserver reaches etcd again.
func awaitStorage(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	for _, server := range c.APIServers {
		direct := connect(t, server.Endpoint, cluster.Admin)
		eventually(t, func(ctx context.Context) error {
			answer, err := direct.try(ctx, rawRequest{path: configMapsIn("default") + "/absent"})
			if err == nil && answer.code != http.StatusNotFound {
				err = errors.New(answer.String())
			}
			return err
		})
	}
}
