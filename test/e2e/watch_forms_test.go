package e2e

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/test/cluster"
)

const streamingList = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"

// legacyWatchPath is a collection's or an object's path in the form that needs no query.
func legacyWatchPath(path string) string {
	return strings.Replace(path, "/api/v1/", "/api/v1/watch/", 1)
}

func (s subject) watchForms(minor int) map[string]string {
	forms := map[string]string{
		"from the present":   s.collection + "?watch=1",
		"from any revision":  s.collection + "?watch=true&resourceVersion=0&limit=1",
		"from the past":      watchFrom(s.collection, s.firstRevision).path,
		"path":               legacyWatchPath(s.collection),
		"path of one object": legacyWatchPath(s.path),
		"by name":            s.collection + "?watch=true&fieldSelector=metadata.name%3Dsubject",
		"by label":           s.collection + "?watch=true&labelSelector=role%3Dsubject",
		"all namespaces":     "/api/v1/configmaps?watch=true&fieldSelector=metadata.namespace%3D" + s.namespace,
	}
	if minor >= 34 {
		forms["streaming list"] = s.collection + streamingList
		forms["without opening events"] = s.collection + "?watch=true&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"
	}
	return forms
}

func TestGuaranteeWatchesEqualDirect(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server, s, user := c.APIServers[0], newSubject(t, c, 10), newUser(t, c, configMapReader)
	admin, pawl := connect(t, server.Endpoint, cluster.Admin), startRelayingPawl(t, c.Endpoints())
	admin.succeed(t, post(s.collection, `{"metadata": {"name": "other"}, "data": {"text": "<é>\n"}}`))
	admin.succeed(t, stepPatch(s.path, 1))
	awaitStep(t, admin, s.path+"?resourceVersion=0", 1)

	type pair struct{ direct, proxied *rawWatch }
	pairs := map[string]pair{}
	for form, path := range s.watchForms(server.Minor) {
		for encoding, accept := range map[string]string{
			"JSON": acceptJSON, "protobuf": acceptProtobuf, "Table": acceptJSON + asTable,
			"JSON metadata": acceptJSON + asMetadata, "protobuf metadata": acceptProtobuf + asMetadata,
		} {
			for name, carrier := range watchCarriers {
				request := rawRequest{path: path, accept: accept}
				pairs[form+", "+encoding+", "+name] = pair{
					openWatch(t, carrier, server.Endpoint, user, request), openWatch(t, carrier, pawl.Endpoint, user, request),
				}
			}
		}
	}
	relabel := func(role string) rawRequest {
		return rawRequest{method: http.MethodPatch, path: s.collection + "/other", contentType: mergePatch, body: `{"metadata": {"labels": {"role": "` + role + `"}}}`}
	}
	for _, write := range []rawRequest{
		stepPatch(s.path, 2), relabel("subject"), relabel("none"), post(s.collection, anyName), {method: http.MethodDelete, path: s.path},
	} {
		admin.succeed(t, write)
	}

	for name, p := range pairs {
		if diff := gocmp.Diff(comparableEvents(t, p.direct), comparableEvents(t, p.proxied)); diff != "" {
			t.Errorf("%s (-direct +pawl):\n%s", name, diff)
		}
		if got, want := p.proxied.header.Get("Content-Type"), p.direct.header.Get("Content-Type"); got != want {
			t.Errorf("%s: Content-Type is %q, want %q", name, got, want)
		}
	}
}

type comparableEvent struct {
	Change watch.EventType
	Name   string
	Object map[string]any
}

// comparableEvents reads up to the subject's deletion, and leaves out what differs between two direct watches.
func comparableEvents(t *testing.T, w *rawWatch) (events []comparableEvent) {
	t.Helper()
	for len(events) == 0 || events[len(events)-1].Change != watch.Deleted || events[len(events)-1].Name != "subject" {
		event := w.until(t, func(watchedEvent) bool { return true })[0]
		object := event.object
		if rows, _ := object.Object["rows"].([]any); len(rows) > 0 {
			row := rows[0].(map[string]any)
			if cells, _ := row["cells"].([]any); len(cells) > 0 {
				cells[len(cells)-1] = "an age"
			}
			// Before 1.20 a Table repeats its object's deprecated selfLink. pawl's opening events do not.
			unstructured.RemoveNestedField(object.Object, "metadata", "selfLink")
			if len(events) > 0 {
				// A client needs them once. pawl repeats them when a new stream starts.
				delete(object.Object, "columnDefinitions")
			}
			object = unstructured.Unstructured{Object: row["object"].(map[string]any)}
		}
		switch {
		case event.change != watch.Bookmark:
			events = append(events, comparableEvent{event.change, object.GetName(), event.object.Object})
		case endsOpening(object):
			events = append(events, comparableEvent{Change: event.change})
		}
	}
	// Opening events come in any order, and the first of them has the columns.
	opening := events[:slices.IndexFunc(events, func(e comparableEvent) bool { return e.Change != watch.Added })]
	columns := events[0].Object["columnDefinitions"]
	delete(events[0].Object, "columnDefinitions")
	slices.SortFunc(opening, func(a, b comparableEvent) int { return cmp.Compare(a.Name, b.Name) })
	return append(events, comparableEvent{Object: map[string]any{"columns": columns}})
}

func endsOpening(bookmark unstructured.Unstructured) bool {
	return bookmark.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

// teleport#64188: a proxy drops the bookmark that ends a streaming list, and the client waits for ever. So does 1.18.
func TestGuaranteeStreamingListsEnd(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	admin, pawl := connect(t, c.APIServers[0].Endpoint, cluster.Admin), startRelayingPawl(t, c.Endpoints())
	collection := configMapsIn(newNamespace(t, c))
	createMany(t, admin, collection, 2)
	member := post(collection, `{"metadata": {"generateName": "any-", "labels": {"three": "yes", "later": "no"}}}`)
	for range 3 {
		admin.succeed(t, member)
	}
	var watches []*rawWatch
	for selector, matches := range map[string]int{"three": 3, "later%3Dyes": 0} {
		for name, carrier := range watchCarriers {
			for _, accept := range []string{acceptJSON, acceptProtobuf} {
				w := openWatch(t, carrier, pawl.Endpoint, cluster.Admin, rawRequest{path: collection + streamingList + "&labelSelector=" + selector, accept: accept})
				events := w.until(t, func(e watchedEvent) bool { return e.change != watch.Added })
				if last := events[len(events)-1]; len(events) != matches+1 || last.change != watch.Bookmark || !endsOpening(last.object) {
					t.Errorf("%s, %s: got %v, want %d objects and the closing bookmark", name, accept, events, matches)
				}
				watches = append(watches, w)
			}
		}
	}
	member.body = strings.Replace(member.body, "no", "yes", 1)
	created := revisionOf(t, admin.succeed(t, member))
	for _, w := range watches {
		w.expect(t, created)
	}
}

// kube-oidc-proxy#135: a proxy buffers, so an idle watch has no headers and a small event does not arrive.
func TestGuaranteeWatchesFlushAndTimeOut(t *testing.T) {
	t.Parallel()
	const timeout = 5 * time.Second
	c := sharedCluster(t)
	admin, pawl := connect(t, c.APIServers[0].Endpoint, cluster.Admin), startRelayingPawl(t, c.Endpoints())
	awaitHealthy(t, pawl)
	cases := map[string]func(string) string{
		"watch=1":    func(path string) string { return path + "?watch=1&" },
		"watch=true": func(path string) string { return path + "?watch=true&" },
		"watch path": func(path string) string { return legacyWatchPath(path) + "?" },
	}
	concurrently(t, watchCarriers, func(t *testing.T, carrier cluster.Protocol) {
		concurrently(t, cases, func(t *testing.T, spell func(string) string) {
			collection, began := configMapsIn(newNamespace(t, c)), time.Now()
			w := openWatch(t, carrier, pawl.Endpoint, cluster.Admin, rawRequest{path: fmt.Sprint(spell(collection), "timeoutSeconds=", timeout.Seconds())})
			opened := time.Now()
			if arrived := w.expect(t, revisionOf(t, admin.succeed(t, post(collection, anyName)))); arrived.Sub(began) >= timeout {
				t.Errorf("the event came only with the end, after %s", arrived.Sub(began))
			}
			// The apiserver sends pawl a bookmark before the end, which this client did not ask for.
			if events := w.rest(t); len(events) > 0 || w.err != nil {
				t.Errorf("then came %v and the error %v, want a clean end", events, w.err)
			}
			if w.ended.Sub(began) < timeout || w.ended.Sub(opened) > timeout+promptly() {
				t.Errorf("the watch ended after %s, want %s", w.ended.Sub(began), timeout)
			}
		})
	})
}

// A browser cannot set a header on a WebSocket, and sends its token as a subprotocol.
func TestWatchWithATokenAsSubprotocol(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s, user := newSubject(t, c, 0), newUser(t, c, configMapReader)
	bearer := "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(user.Token))
	request := rawRequest{path: s.collection + "?watch=true", header: http.Header{"Sec-Websocket-Protocol": {bearer, "binary.k8s.io"}}}
	for _, to := range []cluster.Endpoint{c.APIServers[0].Endpoint, startRelayingPawl(t, c.Endpoints()).Endpoint} {
		w := openWatch(t, overWebSocket, to, cluster.Anonymous, request)
		if event, chosen := w.change(t), w.header.Get("Sec-Websocket-Protocol"); event.object.GetName() != "subject" || chosen != "binary.k8s.io" {
			t.Errorf("%s gave %s by the subprotocol %q", to.URL, event, chosen)
		}
	}
}

func TestWatchAndListAreSeparateRights(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	// The cache would protect even a watcher that may not list.
	s, pawl := newSubject(t, c, 0), startPawl(t, c.Endpoints(), "--cache=none")
	request := rawRequest{path: s.collection + "?watch=true"}

	lister := newUser(t, c, cluster.Rule("list", "", "configmaps"))
	got, want := connect(t, pawl.Endpoint, lister).do(t, request), connect(t, c.APIServers[0].Endpoint, lister).do(t, request)
	if got.String() != want.String() || got.code != http.StatusForbidden {
		t.Errorf("without the right to watch: got %s, want %s", got, want)
	}
	watcher := newUser(t, c, cluster.Rule("watch", "", "configmaps"))
	if event := openWatch(t, cluster.HTTP2, pawl.Endpoint, watcher, request).change(t); event.object.GetName() != "subject" {
		t.Errorf("without the right to list: got %s, want the subject", event)
	}
	awaitMetric(t, pawl, `pawl_unprotected_requests_total\{reason="no-list-right",resource="configmaps"\} 1`)
}
