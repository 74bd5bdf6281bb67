package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// sessionFloor returns a user's floor for ConfigMaps, or nil.
func sessionFloor(t *testing.T, p *guarded, user string) *pawlv1.Floor {
	t.Helper()
	listed, err := p.admin.ListSessions(adminContext(t, p.Owner), &pawlv1.ListSessionsRequest{})
	must(t, err)
	for _, session := range listed.GetSessions() {
		for _, floor := range session.GetFloors() {
			if session.GetUser() == user && floor.GetResource() == "configmaps" {
				return floor
			}
		}
	}
	return nil
}

func TestACallerWithoutANameMayBeTheEnforcedUser(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	enforced, observed := newUser(t, c, allRights), newUser(t, c, allRights)
	concurrently(t, map[string]int{"429": 429, "500": 500, "403": 403, "404": 404}, func(t *testing.T, code int) {
		var failing atomic.Bool
		front := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if failing.Load() && strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
				http.Error(w, "no name today", code)
				return
			}
			forward.ServeHTTP(w, r)
		})
		p := startGuarded(t, pawltest.Options{
			Upstreams: []cluster.Endpoint{front.Endpoint}, Flags: []string{"--mode=observe", "--enforce-user=" + enforced.User, "--cache=none"},
		})
		maps := configMapsIn(newNamespace(t, c))
		list := rawRequest{path: maps + "?resourceVersion=0"}
		u, other := connect(t, p.Endpoint, enforced), connect(t, p.Endpoint, observed)
		wantUpgraded := func() {
			t.Helper()
			if served := u.succeed(t, list).header.Get("Pawl-Read"); served != "upgraded" {
				t.Fatalf("the enforced user's list at revision 0 was %s", served)
			}
		}

		failing.Store(true)
		wantUpgraded()
		other.succeed(t, list)

		failing.Store(false)
		healed := time.Now()
		eventually(t, func(context.Context) error {
			wantUpgraded()
			if served := other.succeed(t, list).header.Get("Pawl-Read"); served != "forwarded" || sessionFloor(t, p, enforced.User) == nil {
				return fmt.Errorf("the users are not known by name; the observed one's list was %s", served)
			}
			return nil
		})
		if took := time.Since(healed); took > 30*time.Second {
			t.Errorf("the names came back after %s", took)
		}

		wantUpgraded()
		other.succeed(t, post(maps, `{"metadata": {"name": "by-another"}}`))
		if sessionFloor(t, p, enforced.User).GetUnknown() {
			t.Error("another user's write made the floor unknown")
		}
		failing.Store(true)
		write := post(maps, `{"metadata": {"name": "by-a-new-credential"}}`)
		write.header = http.Header{"Impersonate-User": {enforced.User}}
		connect(t, p.Endpoint, cluster.Admin).succeed(t, write)
		if !sessionFloor(t, p, enforced.User).GetUnknown() {
			t.Error("the user's floor is taken to be known after it wrote with a credential that has no name")
		}
	})
}
