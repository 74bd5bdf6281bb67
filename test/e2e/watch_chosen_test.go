package e2e

import (
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/test/pawltest"
)

func TestAWatchsOwnRevisionMovesNoFloor(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	user, maps := newUser(t, c, allRights), configMapsIn(newNamespace(t, c))
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--cache=configmaps"}})
	client, list := connect(t, p.Endpoint, user), rawRequest{path: maps + "?resourceVersion=0"}
	wantBookmarkFrom := func(from string) {
		t.Helper()
		event, err := cacheWatch(t, client, rawRequest{path: maps + "?watch=true&allowWatchBookmarks=true&timeoutSeconds=3&resourceVersion=" + from}).Next()
		if err != nil || event.Type != watch.Bookmark {
			t.Fatalf("got a %q event (%v), want a bookmark", event.Type, err)
		}
	}

	wantBookmarkFrom(revisionOf(t, awaitCached(t, client, list)))
	if floor := sessionFloor(t, p, user.User); floor.GetUnknown() {
		t.Errorf("a watch from a list's revision left the floor at %v", floor)
	}

	const future = 999999999
	wantBookmarkFrom(strconv.Itoa(future))
	if floor := sessionFloor(t, p, user.User); floor.GetRevision() >= future {
		t.Errorf("the floor is %v", floor)
	}
	awaitCached(t, client, list)
}
