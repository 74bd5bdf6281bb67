package e2e

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func TestHarmlessFrozenEtcdForEvents(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{Apart: []schema.GroupResource{cluster.Events}})
	s, direct := newSubject(t, c, 0), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	pawls := map[string]*pawltest.Pawl{
		"with rights":    startPawl(t, c.Endpoints()),
		"without rights": pawltest.New(t, pawltest.Options{Upstreams: c.Endpoints(), As: cluster.User(1)}),
	}
	awaitReady := func(pawl *pawltest.Pawl) {
		eventually(t, func(ctx context.Context) error {
			_, err := pawl.Scrape(ctx, "/readyz")
			return err
		})
	}
	for _, pawl := range pawls {
		awaitReady(pawl)
	}

	c.SecondEtcd.Freeze()
	defer c.SecondEtcd.Thaw()
	eventually(t, func(ctx context.Context) error {
		if answer, err := direct.try(ctx, rawRequest{path: "/readyz"}); err != nil || answer.code == http.StatusOK {
			return errors.Join(err, errors.New("the apiserver is still ready"))
		}
		return nil
	})
	direct.succeed(t, stepPatch(s.path, 1))

	// No request passes meanwhile, so none can speak for the upstream. Two health checks take up to 14 s.
	for until := time.Now().Add(15 * time.Second); time.Now().Before(until); time.Sleep(250 * time.Millisecond) {
		for name, pawl := range pawls {
			if _, err := pawl.Scrape(t.Context(), "/readyz"); err != nil {
				t.Fatalf("pawl %s: %v", name, err)
			}
		}
	}
	pawls["started late"] = startPawl(t, c.Endpoints())
	for name, pawl := range pawls {
		awaitReady(pawl)
		through := connect(t, pawl.Endpoint, cluster.Admin)
		through.succeed(t, stepPatch(s.path, 2))
		if list := through.succeed(t, rawRequest{path: s.collection + "?resourceVersion=0"}); !strings.Contains(string(list.body), "step-2-end") {
			t.Errorf("pawl %s lists %s", name, list)
		}
	}
}
