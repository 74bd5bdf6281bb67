package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// k3s-io/kine#731: one stalled watcher holds up the others, and a bookmark runs ahead of the events.
func TestLiveWatchClosesAStalledClient(t *testing.T) {
	t.Parallel()
	const writes = 5000
	c := sharedCluster(t)
	admin, pawl := connect(t, c.APIServers[0].Endpoint, cluster.Admin), startRelayingPawl(t, c.Endpoints())
	// A resource that no other test writes much, so that its history stays.
	namespace := newNamespace(t, c)
	collection := "/api/v1/namespaces/" + namespace + "/serviceaccounts"
	from := presentRevision(t, admin, collection)
	stalledClient := connect(t, pawl.Endpoint, cluster.Admin)
	stalled := stalledClient.openUnread(t, watchFrom(collection, from))
	fast := openWatch(t, cluster.HTTP2, pawl.Endpoint, cluster.Admin, watchFrom(collection, from))

	var want, fastSaw, resumerSaw []string
	concurrently(t, map[string]func(*testing.T){
		"writer": func(t *testing.T) { want = writeOften(t, c, namespace, writes) },
		"fast": func(t *testing.T) {
			for range writes {
				fastSaw = append(fastSaw, fast.change(t).revision())
			}
		},
		"resumer": func(t *testing.T) {
			resumerSaw = resumeAtBookmarks(t, connect(t, pawl.Endpoint, cluster.Admin), collection, from, writes)
		},
	}, func(t *testing.T, role func(*testing.T)) { role(t) })

	// Nothing tells a client that does not read that it has been cut off.
	time.Sleep(11 * time.Second)
	cutOff := readWatch(t, stalled)
	var stalledSaw []string
	for _, event := range cutOff.rest(t) {
		stalledSaw, from = append(stalledSaw, event.revision()), event.revision()
	}
	if len(stalledSaw) >= writes || cutOff.err == nil {
		t.Errorf("the stalled watch ended with %v after %d events, want it cut off", cutOff.err, len(stalledSaw))
	}
	for resumed := stalledClient.watch(t, watchFrom(collection, from)); len(stalledSaw) < writes; {
		stalledSaw = append(stalledSaw, resumed.change(t).revision())
	}
	for name, got := range map[string][]string{"fast": fastSaw, "resuming": resumerSaw, "stalled": stalledSaw} {
		if !slices.Equal(got, want) {
			t.Errorf("the %s watcher's %d events are not the %d writes", name, len(got), len(want))
		}
	}
}

// writeOften creates ServiceAccounts that together outgrow a connection's buffers, and returns their revisions.
// It writes to etcd itself, which costs far less, and takes long enough for some bookmarks.
func writeOften(t *testing.T, c *cluster.Cluster, namespace string, count int) (revisions []string) {
	t.Helper()
	pace := time.NewTicker(time.Millisecond)
	defer pace.Stop()
	written := make([]int64, count)
	var writers errgroup.Group
	writers.SetLimit(32)
	for i := range written {
		<-pace.C
		writers.Go(func() error {
			answer, err := c.Etcd.Client.Put(t.Context(), fmt.Sprintf("/registry/serviceaccounts/%s/n%d", namespace, i), fmt.Sprintf(
				`{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": %q, "name": "n%d", "annotations": {"padding": %q}}}`,
				namespace, i, strings.Repeat("x", 1200)))
			if err == nil {
				written[i] = answer.Header.Revision
			}
			return err
		})
	}
	must(t, writers.Wait())
	for _, revision := range slices.Sorted(slices.Values(written)) {
		revisions = append(revisions, fmt.Sprint(revision))
	}
	return revisions
}

// resumeAtBookmarks leaves each watch at its first bookmark, and starts the next from there.
func resumeAtBookmarks(t *testing.T, client rawClient, collection, from string, count int) (revisions []string) {
	t.Helper()
	for bookmarks := 0; len(revisions) < count; {
		// An apiserver sends a bookmark 2 s before the end.
		response := client.openUnread(t, rawRequest{path: watchFrom(collection, from).path + "&allowWatchBookmarks=true&timeoutSeconds=3"})
		w := readWatch(t, response)
		for event, open := w.next(t); open; event, open = w.next(t) {
			if event.change == watch.Error {
				t.Fatalf("from %s came %s", from, event)
			}
			if from = event.revision(); event.change == watch.Bookmark {
				bookmarks++
				break
			}
			revisions = append(revisions, from)
		}
		response.Body.Close()
		if len(revisions) == count && bookmarks == 0 {
			t.Fatal("no watch gave a bookmark")
		}
	}
	return revisions
}

func TestWatchesEndSpreadOverTheDrain(t *testing.T) {
	t.Parallel()
	const period, each = 2 * time.Second, 15
	c := sharedCluster(t)
	s, pawl := newSubject(t, c, 0), startRelayingPawl(t, c.Endpoints(), "--drain-period="+period.String())
	var watches []*rawWatch
	for _, carrier := range watchCarriers {
		for range each {
			w := openWatch(t, carrier, pawl.Endpoint, cluster.Admin, rawRequest{path: s.collection + "?watch=true"})
			w.change(t)
			watches = append(watches, w)
		}
	}
	pawl.Stop()
	var ends []time.Time
	for _, w := range watches {
		if events := w.rest(t); len(events) > 0 || w.err != nil {
			t.Errorf("got %v and the error %v, want a clean end", events, w.err)
		}
		ends = append(ends, w.ended)
	}
	slices.SortFunc(ends, time.Time.Compare)
	if spread := ends[len(ends)-1].Sub(ends[0]); spread < period/2 || spread > period+promptly() || pawl.ExitCode() != 0 {
		t.Errorf("the watches ended over %s and pawl with %d, want about %s and 0", spread, pawl.ExitCode(), period)
	}
}
