package handler

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// exchangeOf parses a request line such as "GET /api/v1/pods".
func exchangeOf(t *testing.T, line string) (*exchange, *httptest.ResponseRecorder) {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(WithConn(t.Context(), &limits.Conn{}), method, target, nil)
	r.Header.Set("Content-Type", "application/json")
	return new(Handler).parse(w, r), w
}

func jsonAnswer(code int, head string, rest io.Reader) *upstream.Response {
	return &upstream.Response{
		Response: &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(rest)},
		Head:     []byte(head), Whole: rest == nil,
	}
}

func TestEachRequestHasItsKind(t *testing.T) {
	const pod = "/api/v1/namespaces/a/pods/b"
	for line, want := range map[string]kind{
		"GET " + pod:                                              kindGet,
		"GET " + pod + "?watch=1":                                 kindGet,
		"GET " + pod + "/status":                                  kindGet,
		"GET /api/v1/namespaces/a":                                kindGet,
		"GET /api/v1/pods?watch=false":                            kindList,
		"GET /api/v1/pods?watch=1":                                kindWatch,
		"GET /api/v1/watch/namespaces/a":                          kindWatch,
		"PATCH " + pod + "/status":                                kindWrite,
		"POST " + pod + "/eviction":                               kindWrite,
		"DELETE /api/v1/namespaces/a/pods":                        kindWrite,
		"GET " + pod + "/log":                                     kindOther,
		"POST " + pod + "/exec":                                   kindOther,
		"DELETE " + pod + "/proxy/x":                              kindOther,
		"HEAD " + pod:                                             kindOther,
		"GET /apis/apps/v1":                                       kindOther,
		"GET /api/v1/watch":                                       kindOther,
		"POST /apis/authorization.k8s.io/v1/subjectaccessreviews": kindOther,
	} {
		if x, _ := exchangeOf(t, line); x.kind != want {
			t.Errorf("%s is of kind %d, want %d", line, x.kind, want)
		}
	}
}

func TestAnUpgradedReadKeepsItsShape(t *testing.T) {
	for asked, want := range map[string]string{
		"resourceVersion=0&limit=500&labelSelector=a":                   "labelSelector=a",
		"resourceVersion=0&resourceVersionMatch=NotOlderThan&limit=500": "",
		"resourceVersion=7&resourceVersionMatch=NotOlderThan&limit=500": "limit=500",
		"resourceVersion=7&resourceVersion=0&future=x":                  "future=x",
	} {
		if got := upgraded(&url.URL{RawQuery: asked}, pods).RawQuery; got != want {
			t.Errorf("%s becomes %q, want %q", asked, got, want)
		}
	}
}

func TestAnUpgradedListOfEventsKeepsItsLimit(t *testing.T) {
	for _, path := range []string{"/api/v1/events", "/apis/events.k8s.io/v1/events"} {
		x, _ := exchangeOf(t, "GET "+path+"?resourceVersion=0&limit=5")
		if got := upgraded(x.r.URL, x.resource).RawQuery; got != "limit=5" {
			t.Errorf("the query of %s becomes %q", path, got)
		}
	}
}

func TestOnlyACommittedWriteGivesARevision(t *testing.T) {
	const (
		pods     = "/api/v1/namespaces/a/pods"
		object   = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b","resourceVersion":"70"}}`
		deleting = `{"apiVersion":"v1","kind":"Pod","metadata":{"resourceVersion":"70","deletionTimestamp":"2026-01-01T00:00:00Z"}}`
	)
	tests := []struct {
		line, sent string
		code       int
		answer     string
		want       consistency.Revision
	}{
		{"POST " + pods, `{"metadata":{"name":"b-70"}}`, 201, object, 70},
		{"PUT " + pods + "/b", object, 200, object, 70},
		{"PATCH " + pods + "/b/status", `{}`, 200, object, 70},
		{"PUT " + pods + "/b?dryRun=All", object, 200, object, 0},
		{"PUT " + pods + "/b", object, 200, deleting, 0},
		{"PUT " + pods + "/b", object, 409, object, 0},
		{"DELETE " + pods + "/b", "", 200, object, 0},
		{"POST " + pods + "/b/eviction", `{}`, 201, object, 0},
		{"POST /api/v1/namespaces/a/bindings", `{}`, 201, object, 0},
		{"POST /apis/example.com/v1/echoes", object, 201, object, 0},
		{"POST /apis/example.com/v1/echoes", "metadata: {resourceVersion: '70'}", 201, object, 0},
	}
	for _, test := range tests {
		x, _ := exchangeOf(t, test.line)
		sent, answer := []byte(test.sent), jsonAnswer(test.code, test.answer, nil)
		f := x.writeFact(sent, answer, x.committed(sent, answer))
		got, ok := f.revision, f.kind == objectWritten
		if got != test.want || ok != (test.want > 0) {
			t.Errorf("%s answered %d %s: revision %d, %t; want %d", test.line, test.code, test.answer, got, ok, test.want)
		}
	}
}

func TestOnlyARealDeleteIsADeletion(t *testing.T) {
	const remove, evict = "DELETE /api/v1/namespaces/a/pods/b", "POST /api/v1/namespaces/a/pods/b/eviction"
	for _, c := range []struct {
		line, sent string
		want       bool
	}{
		{remove, "", true},
		{remove, `{"apiVersion":"example.com/v1","kind":"DeleteOptions","gracePeriodSeconds":0}`, true},
		{evict, `{"metadata":{"name":"b"}}`, true},
		{evict, `{"deleteOptions":{"dryRun":[]}}`, true},
		{remove + "?dryRun=All", "", false},
		{remove, `{"dryRun":["All"]}`, false},
		{remove, "dryRun: [All]", false},
		{remove, "\xd9\xd9\xf7\xa1\x66dryRun\x81\x63All", false}, // CBOR
		{evict + "?dryRun=All", `{}`, false},
		{evict, `{"deleteOptions":{"dryRun":["All"]}}`, false},
	} {
		x, _ := exchangeOf(t, c.line)
		sent, answer := []byte(c.sent), jsonAnswer(http.StatusOK, `{"kind":"Status"}`, nil)
		if got := x.writeFact(sent, answer, x.committed(sent, answer)).kind == objectDeleted; got != c.want {
			t.Errorf("%s with %q: a deletion: %t", c.line, c.sent, got)
		}
	}
}

func TestAClientNeverHasBytesThatPawlHasNotRead(t *testing.T) {
	rest := bytes.Repeat([]byte("0123456789"), 3*chunkSize/10)
	x, client := exchangeOf(t, "GET /api/v1/pods")
	resp := jsonAnswer(http.StatusOK, "head", iotest.HalfReader(bytes.NewReader(rest)))
	read := 0
	body := &holdback{x: x, resp: resp, held: resp.Head, unread: resp.Head, before: func() error { return nil }}
	for buffer := make([]byte, 1000); ; {
		n, err := body.Read(buffer)
		if sent := client.Body.Len(); sent > read || sent == len("head")+len(rest) {
			t.Fatalf("the client has %d bytes when %d have been read", sent, read)
		}
		if read += n; errors.Is(err, io.EOF) {
			break
		}
	}
	if err := body.release(); err != nil || client.Body.String() != "head"+string(rest) {
		t.Errorf("error %v; the client has %d bytes, not the %d that were sent", err, client.Body.Len(), read)
	}
}
