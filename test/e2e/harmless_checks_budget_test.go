package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const (
	// checkBudget is how many requests background checks get in a second. A second's worth may come in a burst.
	checkBudget = 20
	// overdraft is the most that a background check takes. One that has begun is finished, and later seconds pay for it.
	overdraft = 30
	// checksPerGet is how many more a get may cost that finds a recorded object gone.
	checksPerGet = 4
)

func TestHarmlessMassDeletion(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{Flags: []string{"--delete-collection-workers=8"}})
	direct := connect(t, c.APIServers[0].Endpoint, cluster.Admin)

	t.Run("gets of what another client deleted", func(t *testing.T) {
		const objects = 200
		u, checks := listThroughPawl(t, c, objects)
		// Background checks stop at a newer object that is intact, so it is the gets that find these gone.
		u.write(t, u.rawClient)
		u.pawl.awaitChecks(t)
		direct.succeed(t, deleteBulk(u))
		began := time.Now()
		for i := range objects {
			if answer := u.do(t, rawRequest{path: fmt.Sprintf("%s/bulk-%d", u.collection, i)}); answer.code != http.StatusNotFound {
				t.Fatalf("a deleted object gave %s", answer)
			}
		}
		took := time.Since(began)
		sent, allowed := len(checks.since(began)), objects*checksPerGet+int(checkBudget*(took.Seconds()+1))
		t.Logf("%d gets took %s, and the guard sent %d requests", objects, took, sent)
		if sent > allowed {
			t.Errorf("want at most %d requests", allowed)
		}
		u.pawl.wantIncidents(t, 0)
	})

	u, checks := listThroughPawl(t, c, 5000)
	t.Run("deletecollection", func(t *testing.T) {
		const seconds = 3
		began := time.Now()
		u.succeed(t, deleteBulk(u))
		time.Sleep((seconds + 1) * time.Second) // This is the time that is measured.
		sent := mostWithin(checks.since(began), seconds*time.Second)
		t.Logf("in its busiest %d s, the guard sent %d requests", seconds, sent)
		if allowed := checkBudget*(seconds+1) + overdraft; sent > allowed {
			t.Errorf("want at most %d requests", allowed)
		}
		u.pawl.wantIncidents(t, 0)
	})
	wantRestoreFenced(t, c, map[string]*patron{"a restore is still fenced": u})
}

func deleteBulk(u *patron) rawRequest {
	return rawRequest{method: http.MethodDelete, path: u.collection + "?fieldSelector=metadata.name!=subject"}
}

// listThroughPawl has a new pawl see many ConfigMaps, named bulk-0 and so on, that are newer than the patron's subject.
func listThroughPawl(t *testing.T, c *cluster.Cluster, count int) (*patron, *guardRequests) {
	checks := &guardRequests{}
	door := c.Intercept(c.APIServers[0].Endpoint, checks.note)
	u := newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: []cluster.Endpoint{door.Endpoint}}))
	// Straight into etcd, which is many times faster.
	for i := range count {
		_, err := c.Etcd.Client.Put(t.Context(), fmt.Sprintf("/registry/configmaps/%s/bulk-%d", u.namespace, i), fmt.Sprintf(
			`{"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"namespace": %q, "name": "bulk-%d", "uid": %q}}`, u.namespace, i, uuid.NewUUID()))
		must(t, err)
	}
	eventually(t, func(ctx context.Context) error {
		answer, err := u.ok(ctx, rawRequest{path: u.collection})
		if listed := strings.Count(string(answer.body), `"bulk-`); err == nil && listed != count {
			t.Fatalf("the list has %d of %d objects", listed, count)
		}
		return err
	})
	return u, checks
}

// guardRequests holds the times at which the guard's requests reached the apiserver.
type guardRequests struct {
	mu    sync.Mutex
	times []time.Time
}

func (g *guardRequests) note(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	if strings.HasPrefix(r.UserAgent(), "pawl-guard") {
		g.mu.Lock()
		g.times = append(g.times, time.Now())
		g.mu.Unlock()
	}
	forward.ServeHTTP(w, r)
}

func (g *guardRequests) since(start time.Time) []time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	first, _ := slices.BinarySearchFunc(g.times, start, time.Time.Compare)
	return slices.Clone(g.times[first:])
}

// mostWithin is the greatest number of some ordered times that fit in a window.
func mostWithin(times []time.Time, window time.Duration) (most int) {
	for first, start := range times {
		end, _ := slices.BinarySearchFunc(times, start.Add(window), time.Time.Compare)
		most = max(most, end-first)
	}
	return most
}
