package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// The tests in this file are kopf#962: a client is misled by a 429 that has no Retry-After, or misses a Warning.

func TestNewDeprecatedResource(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server := c.APIServers[0].Endpoint
	// Which 429s came from the apiserver?
	var refusals sync.Map
	upstream := c.Intercept(server, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		forward.ServeHTTP(headerSpy{w, func(code int) { refusals.Store(w.Header().Get("Audit-Id"), code) }}, r)
	})
	client := connect(t, startPawl(t, []cluster.Endpoint{upstream.Endpoint}).Endpoint, cluster.Admin)

	crd := cluster.CRD(newNamespace(t, c)+".example.com", "Relic")
	crd.Spec.Versions[0].Deprecated = true
	_, err := server.CRDs(cluster.Admin).Create(t.Context(), crd, metav1.CreateOptions{})
	must(t, err)
	relics := "/apis/" + crd.Spec.Group + "/v1/relics"

	headers := func(ctx context.Context, from rawClient, query string) (http.Header, error) {
		response, err := from.open(ctx, rawRequest{path: relics + query})
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return response.Header, nil
		}
		sent, _ := refusals.Load(response.Header.Get("Audit-Id"))
		if response.StatusCode == http.StatusTooManyRequests && (sent != response.StatusCode || response.Header.Get("Retry-After") == "") {
			t.Errorf("a 429 is not the apiserver's own: %v", response.Header)
		}
		return nil, fmt.Errorf("%s: %s", query, response.Status)
	}
	eventually(t, func(ctx context.Context) error {
		_, err := headers(ctx, client, "?watch=true")
		return err
	})

	direct := connect(t, server, cluster.Admin)
	// The cache, if it is on, serves the later rounds.
	for _, query := range slices.Repeat([]string{"", "?resourceVersion=0", "?watch=true", "?watch=true&resourceVersion=0"}, 3) {
		var want http.Header
		eventually(t, func(ctx context.Context) (err error) {
			want, err = headers(ctx, direct, query)
			return err
		})
		got, err := headers(t.Context(), client, query)
		must(t, err)
		if len(got["Warning"]) == 0 || !slices.Equal(got["Warning"], want["Warning"]) {
			t.Errorf("%q has the warnings %q, want %q", query, got["Warning"], want["Warning"])
		}
	}
}

// headerSpy reports the status code before the client can see it.
type headerSpy struct {
	http.ResponseWriter
	report func(code int)
}

func (s headerSpy) WriteHeader(code int) {
	s.report(code)
	s.ResponseWriter.WriteHeader(code)
}

func (s headerSpy) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func TestSaturatedPriorityLevel(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server := c.APIServers[0].Endpoint
	user, s := newUser(t, c, allRights), newSubject(t, c, 0)
	admin, direct := connect(t, server, cluster.Admin), connect(t, server, user)
	const flowControl = "/apis/flowcontrol.apiserver.k8s.io/v1/"
	admin.succeed(t, post(flowControl+"prioritylevelconfigurations", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"type": "Limited",
		"limited": {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}}}`, s.namespace)))
	admin.succeed(t, post(flowControl+"flowschemas", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {
		"priorityLevelConfiguration": {"name": %[1]q}, "matchingPrecedence": 100, "rules": [{
			"subjects": [{"kind": "User", "user": {"name": %q}}],
			"resourceRules": [{"verbs": ["*"], "apiGroups": [""], "resources": ["configmaps"], "namespaces": [%[1]q]}]}]}}`, s.namespace, user.User)))

	// A create whose body never ends keeps its seat.
	body, never := io.Pipe()
	var seated sync.WaitGroup
	defer seated.Wait()
	defer never.Close()
	eventually(t, func(ctx context.Context) error {
		seated.Go(func() {
			if response, err := direct.client.Post(server.URL+s.collection, acceptJSON, io.NopCloser(body)); err == nil {
				response.Body.Close()
			}
		})
		if answer, err := direct.try(ctx, rawRequest{path: s.path}); answer.code != http.StatusTooManyRequests {
			return errors.Join(err, fmt.Errorf("the level has a free seat: %s", answer))
		}
		return nil
	})

	proxied := connect(t, startPawl(t, []cluster.Endpoint{server}).Endpoint, user)
	for _, request := range []rawRequest{{path: s.path}, {path: s.collection + "?limit=1"}, {path: s.collection + "?watch=true&resourceVersion=" + s.firstRevision}, stepPatch(s.path, 1)} {
		want, got := essenceOf(direct.do(t, request), s.namespace), essenceOf(proxied.do(t, request), s.namespace)
		// The apiserver raises the delay as it goes on refusing.
		for _, header := range []http.Header{want.Header, got.Header} {
			if header.Get("Retry-After") != "" {
				header.Set("Retry-After", "present")
			}
		}
		if diff := cmp.Diff(want, got); diff != "" || got.Code != http.StatusTooManyRequests {
			t.Errorf("%s %s got %d, want the apiserver's 429 (-direct +pawl):\n%s", request.method, request.path, got.Code, diff)
		}
	}
}
