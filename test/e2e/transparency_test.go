package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pawl-proxy/pawl/test/cluster"
)

type namedRequest struct {
	name string
	rawRequest
}

// ordinaryRequests is a script for an empty namespace.
func ordinaryRequests(namespace string) []namedRequest {
	maps, deployments := configMapsIn(namespace), "/apis/apps/v1/namespaces/"+namespace+"/deployments"
	roles := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/roles"
	patch := func(path, contentType, body string) rawRequest {
		return rawRequest{method: http.MethodPatch, path: path, contentType: contentType, body: body}
	}
	const applyPatch, applied = "application/apply-patch+yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: %s}}"
	const aggregated = acceptJSON + ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	return []namedRequest{
		{"an empty list", rawRequest{path: maps}},
		{"create", post(maps, `{"metadata": {"name": "a", "labels": {"size": "small"}}}`)},
		{"create again", post(maps, `{"metadata": {"name": "a"}}`)},
		{"create from YAML", rawRequest{method: http.MethodPost, path: maps, contentType: "application/yaml", body: "metadata: {name: b}"}},
		{"a dry run", post(maps+"?dryRun=All", `{"metadata": {"name": "dry"}}`)},
		{"a warning", post(maps+"?dryRun=All", `{"metadata": {"name": "warned"}, "unknown": 1, "alsoUnknown": 2}`)},
		{"update", rawRequest{method: http.MethodPut, path: maps + "/b", body: `{"metadata": {"name": "b"}, "data": {"k": "v"}}`}},
		{"a conflict", rawRequest{method: http.MethodPut, path: maps + "/b", body: `{"metadata": {"name": "b", "resourceVersion": "1"}}`}},
		{"a merge patch", patch(maps+"/b", mergePatch, `{"data": {"k": "<&>é"}}`)},
		{"a JSON patch", patch(maps+"/b", "application/json-patch+json", `[{"op": "add", "path": "/data/j", "value": "w"}]`)},
		{"apply", patch(maps+"/c?fieldManager=one", applyPatch, fmt.Sprintf(applied, "v"))},
		{"an apply conflict", patch(maps+"/c?fieldManager=two", applyPatch, fmt.Sprintf(applied, "w"))},

		{"get", rawRequest{path: maps + "/b"}},
		{"get at 0", rawRequest{path: maps + "/b?resourceVersion=0"}},
		{"get as YAML", rawRequest{path: maps + "/b?resourceVersion=0", accept: "application/yaml"}},
		{"get in protobuf", rawRequest{path: "/api/v1/namespaces/default?resourceVersion=0", accept: acceptProtobuf}},
		{"get pretty", rawRequest{path: maps + "/b?resourceVersion=0&pretty=true"}},
		{"get what is missing", rawRequest{path: maps + "/missing?resourceVersion=0"}},
		{"get what is missing in protobuf", rawRequest{path: maps + "/missing?resourceVersion=0", accept: acceptProtobuf}},
		{"head", rawRequest{method: http.MethodHead, path: maps + "/b"}},
		{"list", rawRequest{path: maps}},
		{"list at 0, which ignores its limit", rawRequest{path: maps + "?resourceVersion=0&limit=1"}},
		{"list at 0 with a match rule", rawRequest{path: maps + "?resourceVersion=0&resourceVersionMatch=NotOlderThan"}},
		{"list a page", rawRequest{path: maps + "?limit=2"}},
		{"list by label", rawRequest{path: maps + "?resourceVersion=0&labelSelector=size+in+(small,large)"}},
		{"list by field", rawRequest{path: maps + "?resourceVersion=0&fieldSelector=metadata.name%3Db"}},
		{"list as YAML", rawRequest{path: maps + "?resourceVersion=0", accept: "application/yaml"}},
		{"list as a Table", rawRequest{path: maps + "?resourceVersion=0&includeObject=None", accept: acceptJSON + asTable}},
		{"list metadata", rawRequest{path: maps + "?resourceVersion=0", accept: acceptJSON + asMetadataList}},
		{"list pretty", rawRequest{path: maps + "?resourceVersion=0&pretty=true"}},
		{"list with a trailing slash", rawRequest{path: maps + "/?resourceVersion=0"}},
		{"list with an unknown parameter", rawRequest{path: maps + "?resourceVersion=0&future=1"}},

		{"create with a subresource", post(deployments, `{"metadata": {"name": "d"}, "spec": {"selector": {"matchLabels": {"a": "b"}},
			"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main", "image": "none"}]}}}}`)},
		{"patch a subresource", patch(deployments+"/d/scale", mergePatch, `{"spec": {"replicas": 3}}`)},
		{"get a subresource", rawRequest{path: deployments + "/d/scale?resourceVersion=0"}},
		{"create an odd name", post(roles, `{"metadata": {"name": "a b:c?d#é"}}`)},
		{"get by an escaped path", rawRequest{path: roles + "/a%20b%3Ac%3Fd%23%C3%A9?resourceVersion=0"}},
		{"get by an escaped slash", rawRequest{path: roles + "/a%2Fb"}},
		{"a review", post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", `{"spec": {"nonResourceAttributes": {"verb": "get", "path": "/"}}}`)},

		{"version", rawRequest{path: "/version"}},
		{"health", rawRequest{path: "/livez/ping"}},
		{"discovery", rawRequest{path: "/apis/apps/v1"}},
		{"aggregated discovery", rawRequest{path: "/api", accept: aggregated, gzip: true}},
		{"OpenAPI", rawRequest{path: "/openapi/v3/apis/coordination.k8s.io/v1", accept: acceptJSON}},

		{"delete", rawRequest{method: http.MethodDelete, path: maps + "/a", body: `{"propagationPolicy": "Background"}`}},
		{"delete a collection", rawRequest{method: http.MethodDelete, path: maps}},
		{"list what is left", rawRequest{path: maps}},
	}
}

func malformedRequests(namespace string) []namedRequest {
	maps := configMapsIn(namespace)
	requests := []namedRequest{
		{"broken JSON", post(maps, `{"metadata":`)},
		{"an invalid name", post(maps, `{"metadata": {"name": "Not Valid"}}`)},
		{"no body", post(maps, "")},
		{"a huge body", post(maps, strings.Repeat(" ", 3<<20+1))},
		{"an unknown content type", rawRequest{method: http.MethodPost, path: maps, contentType: "text/plain", body: "{}"}},
		{"an unknown media type", rawRequest{path: maps + "?resourceVersion=0", accept: "text/html"}},
		{"an unknown media type to watch", rawRequest{path: maps + "?watch=true", accept: "text/html"}},
		{"an unknown method", rawRequest{method: "BREW", path: maps}},
		{"a put to a collection", rawRequest{method: http.MethodPut, path: maps, body: "{}"}},
	}
	for _, query := range []string{
		"resourceVersion=abc", "resourceVersion=-1", "resourceVersion=99999999999999999999999",
		"resourceVersion=0&limit=many", "resourceVersion=0&timeoutSeconds=soon", "resourceVersion=0&timeout=soon",
		"resourceVersion=0&labelSelector=a%3D%3D%3Db", "resourceVersion=0&fieldSelector=spec.unknown%3D1", "resourceVersion=0&fieldSelector=%3D%3D%3D",
		"resourceVersion=0&resourceVersionMatch=Exact", "resourceVersion=0&resourceVersionMatch=Roughly", "resourceVersionMatch=NotOlderThan",
		"resourceVersion=0&sendInitialEvents=true", "continue=garbage", "resourceVersion=5&continue=garbage",
		"resourceVersion=0&labelSelector=%zz", "resourceVersion=0;limit=1", "resourceVersion=0&resourceVersion=abc",
		"watch=true&resourceVersion=abc", "watch=true&labelSelector=a%3D%3D%3Db", "watch=true&fieldSelector=spec.unknown%3D1",
		"watch=true&timeoutSeconds=soon", "watch=true&sendInitialEvents=true", "watch=true&resourceVersion=0&resourceVersionMatch=NotOlderThan",
	} {
		requests = append(requests, namedRequest{query, rawRequest{path: maps + "?" + query}})
	}
	for _, path := range []string{
		maps + "/one?resourceVersion=abc", maps + "/one/two/three", maps + "/..", maps + "/%2e%2e", "/api/v1//configmaps/", "//api/v1/nothing",
		"/api/v1/nothing?resourceVersion=0", "/api/v1/nothing?watch=true", "/apis/nothing.example.com/v1/things?resourceVersion=0",
		"/api/v2/configmaps", "/api/v1/watch", "/api/v1/proxy", "/nothing",
	} {
		requests = append(requests, namedRequest{strings.ReplaceAll(path, namespace, "ns"), rawRequest{path: path}})
	}
	return requests
}

// incidental matches what differs between two runs of one script: revisions, UIDs, times, ages and continue tokens.
var incidental = regexp.MustCompile(`resourceVersion"?: ?"\d+"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z|"\d+s"|"continue":"[^"]+"`)

// essence is what must be equal in two answers.
type essence struct {
	Code   int
	Header http.Header
	Body   string
}

// dropReceipts removes the headers that say how an apiserver handled the request.
func (e essence) dropReceipts() {
	for _, name := range []string{"Audit-Id", "X-Kubernetes-Pf-Flowschema-Uid", "X-Kubernetes-Pf-Prioritylevel-Uid"} {
		e.Header.Del(name)
	}
}

func essenceOf(answer rawAnswer, namespace string) essence {
	header := answer.header.Clone()
	// An Audit-Id is random, but a client may rely on getting one.
	if header.Get("Audit-Id") != "" {
		header.Set("Audit-Id", "present")
	}
	for _, name := range []string{"Date", "Last-Modified", "Content-Length", "Pawl-Read"} {
		header.Del(name)
	}
	if location := header.Get("Location"); location != "" {
		header.Set("Location", strings.ReplaceAll(location, namespace, "NAMESPACE"))
	}
	body := bytes.ReplaceAll(answer.body, []byte(namespace), []byte("NAMESPACE"))
	return essence{answer.code, header, string(incidental.ReplaceAll(body, []byte("*")))}
}

func TestAnswersEqualDirect(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	server := c.APIServers[0].Endpoint
	pawl := startPawl(t, []cluster.Endpoint{server})
	type run struct {
		protocol cluster.Protocol
		as       cluster.Credential
	}
	concurrently(t, map[string]run{
		"HTTP 2":         {cluster.HTTP2, newUser(t, c, allRights)},
		"HTTP 1.1":       {cluster.HTTP1, newUser(t, c, allRights)},
		"without rights": {cluster.HTTP2, newUser(t, c)},
		"anonymous":      {cluster.HTTP1, cluster.Anonymous},
	}, func(t *testing.T, run run) {
		direct, proxied := connectBy(t, run.protocol, server, run.as), connectBy(t, run.protocol, pawl.Endpoint, run.as)
		here, there := newNamespace(t, c), newNamespace(t, c)
		for _, script := range []func(string) []namedRequest{ordinaryRequests, malformedRequests} {
			forPawl := script(there)
			for i, request := range script(here) {
				answer := proxied.do(t, forPawl[i].rawRequest)
				compare := func() string {
					want := essenceOf(direct.do(t, request.rawRequest), here)
					if answer.header.Get("Pawl-Read") == "cache" {
						want.dropReceipts()
					}
					return cmp.Diff(want, essenceOf(answer, there))
				}
				diff := compare()
				if diff != "" && request.method == "" {
					// The direct read may be the stale one.
					time.Sleep(time.Second)
					diff = compare()
				}
				if diff != "" {
					t.Errorf("%s (-direct +pawl):\n%s", request.name, diff)
				}
			}
		}
	})
}

func TestReadsSayHowTheyWereServed(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s := newSubject(t, c, 0)
	pawl := startPawl(t, c.Endpoints())
	for path, want := range map[string]string{
		s.path:                              "forwarded",
		s.path + "?resourceVersion=0":       "upgraded",
		s.collection + "?resourceVersion=0": "upgraded",
		s.collection + "?resourceVersionMatch=Exact&resourceVersion=" + s.firstRevision: "forwarded",
		"/version": "",
	} {
		// The cache, if it is on, does not hold YAML.
		request := rawRequest{path: path, accept: "application/yaml, */*"}
		if got := connect(t, pawl.Endpoint, cluster.Admin).succeed(t, request).header.Get("Pawl-Read"); got != want {
			t.Errorf("%s has Pawl-Read %q, want %q", path, got, want)
		}
	}
}
