package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// slowLists stands before an apiserver, and makes each list of a collection take as long as that of
// a large one. It counts them.
type slowLists struct {
	cluster.Endpoint
	count atomic.Int32
}

const slowListTakes = 200 * time.Millisecond

func newSlowLists(c *cluster.Cluster, collection string) *slowLists {
	s := &slowLists{}
	s.Endpoint = c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if query := r.URL.Query(); r.URL.Path == collection && r.Method == http.MethodGet && !query.Has("watch") && !query.Has("limit") {
			s.count.Add(1)
			time.Sleep(slowListTakes)
		}
		forward.ServeHTTP(w, r)
	}).Endpoint
	return s
}

// crowd sends reads at once, each on a new connection. Upstream they may cost one list after another,
// however many they are, and a few more before the collection counts as busy.
func (s *slowLists) crowd(t *testing.T, pawl *pawltest.Pawl, size int, read func(i int) (cluster.Credential, rawRequest), check func(int, rawAnswer) error) {
	t.Helper()
	var group errgroup.Group
	begun := time.Now()
	s.count.Store(0)
	for i := range size {
		user, request := read(i)
		client := connect(t, pawl.Endpoint, user)
		group.Go(func() error {
			answer, err := client.try(t.Context(), request)
			return errors.Join(err, check(i, answer))
		})
	}
	must(t, group.Wait())
	if lists, most := int(s.count.Load()), min(size/2, 8+int(time.Since(begun)/slowListTakes)); lists > most {
		t.Errorf("%d reads cost %d lists, more than %d", size, lists, most)
	}
}

// kubernetes#86483
func TestGuaranteeCrowdOfNodesSharesUpstreamLists(t *testing.T) {
	const nodes = 200
	c := sharedCluster(t)
	pods := "/api/v1/namespaces/" + newNamespace(t, c) + "/pods"
	upstream, user := newSlowLists(c, pods), newUser(t, c, cluster.Rule("list", "", "pods"))
	pawl, admin := startPawl(t, []cluster.Endpoint{upstream.Endpoint}, "--cache=auto"), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	// First the cache is cold, then warm.
	for round := range 2 {
		admin.succeed(t, post(pods, `{"metadata": {"generateName": "p"}, "spec": {"nodeName": "n0", "containers": [{"name": "c", "image": "i"}]}}`))
		upstream.crowd(t, pawl, nodes, func(i int) (cluster.Credential, rawRequest) {
			return user, rawRequest{path: fmt.Sprintf("%s?resourceVersion=0&fieldSelector=spec.nodeName%%3Dn%d", pods, i%100)}
		}, func(i int, answer rawAnswer) error {
			want := 0
			if i%100 == 0 {
				want = round + 1
			}
			if answer.code != http.StatusOK || bytes.Count(answer.body, []byte(`"nodeName"`)) != want {
				return fmt.Errorf("node %d has %d pods: %s", i, want, answer)
			}
			return nil
		})
	}
}

func TestCacheSharesForwardedListsWithThoseWhoMayList(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s := newSubject(t, c, enoughToCompress)
	upstream, allowed, denied := newSlowLists(c, s.collection), newUser(t, c, cluster.Rule("list", "", "configmaps")), newUser(t, c)
	// The cache never answers with a Table.
	table := rawRequest{path: s.collection, accept: acceptJSON + asTable}
	upstream.crowd(t, startPawl(t, []cluster.Endpoint{upstream.Endpoint}, "--cache=auto"), 100, func(i int) (cluster.Credential, rawRequest) {
		if i%50 == 25 {
			return denied, table
		}
		return allowed, table
	}, func(i int, answer rawAnswer) error {
		if shown := json.Valid(answer.body) && stepPattern.Match(answer.body); shown == (i%50 == 25) {
			return fmt.Errorf("reader %d: %s", i, answer)
		}
		return nil
	})
}

// rancher#31982
func TestCacheGivesNobodyMoreRights(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server, s, other := c.APIServers[0].Endpoint, newSubject(t, c, 0), newSubject(t, c, 0)
	owner, stranger, narrow := newUser(t, c), newUser(t, c), newUser(t, c)
	binding, err := c.Grant(t.Context(), owner, s.namespace, cluster.Rule("get,list,watch", "", "configmaps"))
	must(t, err)
	byName := cluster.Rule("get,list", "", "configmaps")
	byName.ResourceNames = []string{"subject"}
	grant(t, c, narrow, byName)

	pawl := startPawl(t, []cluster.Endpoint{server}, "--cache=cm", "--authorization-ttl=1s")
	// Other tests' ConfigMaps make this a small part of the collection, of which a lone quorum list would be forwarded.
	recent := rawRequest{path: s.collection + "?resourceVersion=0"}
	asDirect := func(user cluster.Credential, header http.Header) (err error) {
		through, direct := connect(t, pawl.Endpoint, user), connect(t, server, user)
		for _, path := range []string{
			s.collection, recent.path, s.path + "?resourceVersion=0", other.collection, other.collection + "?resourceVersion=0",
			recent.path + "&fieldSelector=metadata.name%3Dsubject",
			s.collection + "?watch=1&timeoutSeconds=1&resourceVersion=0",
		} {
			request := rawRequest{path: path, header: header}
			err = errors.Join(err, cacheDiff(direct.do(t, request), through.do(t, request)))
		}
		return err
	}
	awaitCached(t, connect(t, pawl.Endpoint, owner), recent)
	for _, user := range []cluster.Credential{owner, stranger, narrow, cluster.Anonymous, {Token: "wrong"}} {
		must(t, asDirect(user, nil))
	}
	must(t, asDirect(cluster.Admin, http.Header{"Impersonate-User": {stranger.User}}))
	must(t, asDirect(stranger, http.Header{"Impersonate-User": {owner.User}}))

	awaitCached(t, connect(t, pawl.Endpoint, owner), recent)
	must(t, server.Client(cluster.Admin).RbacV1().RoleBindings(s.namespace).Delete(t.Context(), binding, metav1.DeleteOptions{}))
	direct := connect(t, server, owner)
	eventually(t, func(ctx context.Context) error {
		if _, err := direct.ok(ctx, rawRequest{path: s.collection}); err == nil {
			return errors.New("the apiserver still honours the binding")
		}
		return nil
	})
	time.Sleep(time.Second) // the TTL is what is under test
	must(t, asDirect(owner, nil))
}

// dropsDeletes leaves the DELETED events out of a JSON watch.
type dropsDeletes struct {
	http.ResponseWriter
	pending []byte
}

func (d *dropsDeletes) Write(p []byte) (int, error) {
	d.pending = append(d.pending, p...)
	for bytes.Contains(d.pending, []byte("\n")) {
		var line []byte
		if line, d.pending, _ = bytes.Cut(d.pending, []byte("\n")); !bytes.HasPrefix(line, []byte(`{"type":"DELETED"`)) {
			if _, err := fmt.Fprintf(d.ResponseWriter, "%s\n", line); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (d *dropsDeletes) Unwrap() http.ResponseWriter { return d.ResponseWriter }

// kubernetes#123072
func TestCacheFindsALostEvent(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	lossy := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.URL.Query().Has("watch") {
			w = &dropsDeletes{ResponseWriter: w}
		}
		forward.ServeHTTP(w, r)
	})
	through, list := connect(t, startPawl(t, []cluster.Endpoint{lossy.Endpoint}, "--cache=auto").Endpoint, cluster.Admin), rawRequest{path: s.collection}
	events := cacheWatch(t, through, watchFrom(s.collection, revisionOf(t, awaitCached(t, through, list))))

	admin.succeed(t, rawRequest{method: http.MethodDelete, path: s.path})
	// A watcher that leaves after this event has passed the lost one.
	passed := revisionOf(t, admin.succeed(t, post(s.collection, anyName)))
	if event, err := events.Next(); err != nil || event.Meta.ResourceVersion != passed {
		t.Fatalf("got %s %v, want the event at %s", event.Object, err, passed)
	}
	admin.succeed(t, post(configMapsIn("default"), anyName))
	must(t, cacheDiff(admin.succeed(t, list), through.succeed(t, list)))
	event, err := events.Next()
	must(t, err)
	if status, _ := wire.DecodeStatus(wire.JSON, event.Object); event.Type != watch.Error || status.Code != http.StatusGone {
		t.Fatalf("the watcher was not told to list again: %s %s", event.Type, event.Object)
	}
	through.watch(t, watchFrom(s.collection, passed)).expectExpiry(t)

	relisted := awaitCached(t, through, list)
	must(t, cacheDiff(admin.succeed(t, list), relisted))
	through.watch(t, watchFrom(s.collection, revisionOf(t, relisted))).expect(t, revisionOf(t, admin.succeed(t, post(s.collection, anyName))))
}

func TestCacheHandsWatchersOnWhenItOutgrowsItsMemory(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, admin := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	pawl := startPawl(t, c.Endpoints()[:1], "--cache=auto", "--cache-memory=256Ki")
	through, list := connect(t, pawl.Endpoint, cluster.Admin), rawRequest{path: s.collection}
	events := cacheWatch(t, through, rawRequest{path: s.collection + "?watch=1&resourceVersion=" + revisionOf(t, awaitCached(t, through, list))})
	for i := range 8 {
		name := fmt.Sprint("big", i)
		admin.succeed(t, post(s.collection, fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"x": %q}}`, name, strings.Repeat("x", 60<<10))))
		if event, err := events.Next(); err != nil || event.Meta.Name != name {
			t.Fatalf("in place of %s: %s %.200s, %v", name, event.Type, event.Object, err)
		}
	}
	answer := through.succeed(t, list)
	must(t, cacheDiff(admin.succeed(t, list), answer))
	if cacheHit(answer.header) {
		t.Error("the collection is still cached")
	}
	cacheStatusSays(t, pawl, "--cache-memory")
}

func cacheStatusSays(t *testing.T, pawl *pawltest.Pawl, text string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		status, err := pawl.Ask(ctx, "status")
		if err == nil && !strings.Contains(status, text) {
			err = fmt.Errorf("the status does not say %q:\n%s", text, status)
		}
		return err
	})
}

func TestCacheDoesWithoutRightsAndSaysSo(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s := newSubject(t, c, 0)
	pawl := pawltest.New(t, pawltest.Options{Upstreams: c.Endpoints()[:1], As: newUser(t, c), Flags: []string{"--cache=auto,podz"}})
	through := connect(t, pawl.Endpoint, cluster.Admin)
	for range 5 {
		if answer := through.succeed(t, rawRequest{path: s.collection}); cacheHit(answer.header) || countItems(t, answer) != 1 {
			t.Fatal(answer)
		}
	}
	cacheStatusSays(t, pawl, "list on configmaps in namespace "+s.namespace)
	cacheStatusSays(t, pawl, "no such resource")
}

func TestCacheAuditsWhatTheApiserverNeverSaw(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, user, path := newSubject(t, c, 0), newUser(t, c, cluster.Rule("list", "", "configmaps")), filepath.Join(t.TempDir(), "audit.log")
	pawl := startPawl(t, c.Endpoints()[:1], "--cache=auto", "--audit-log-path="+path)
	answer := awaitCached(t, connect(t, pawl.Endpoint, user), rawRequest{path: s.collection + "?resourceVersion=0"})

	// The reads before it were forwarded, and must not be here.
	log, err := os.ReadFile(path)
	must(t, err)
	var event auditv1.Event
	must(t, json.Unmarshal(log, &event))
	got := fmt.Sprintln(event.APIVersion, event.AuditID, event.User.Username, event.Verb, event.RequestURI, event.ObjectRef.Namespace, event.ResponseStatus.Code)
	if want := fmt.Sprintln("audit.k8s.io/v1", answer.header.Get("Audit-Id"), user.User, "list", s.collection+"?resourceVersion=0", s.namespace, 200); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}
