package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// Accept headers for the forms in which an object or a list can be asked for.
const (
	acceptJSON     = "application/json"
	acceptProtobuf = "application/vnd.kubernetes.protobuf"
	asTable        = ";as=Table;g=meta.k8s.io;v=v1"
	asMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	asMetadataList = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// rawRequest is an HTTP request, exactly as it is to be sent.
type rawRequest struct {
	method      string // GET by default.
	path        string // With its query.
	accept      string
	gzip        bool
	body        string
	contentType string // JSON by default, if there is a body.
	header      http.Header
}

// rawAnswer is a whole response. Its body is no longer compressed.
type rawAnswer struct {
	code   int
	header http.Header
	body   []byte
}

func (a rawAnswer) String() string { return fmt.Sprintf("%d %.300q", a.code, a.body) }

// rawClient is one connection to an endpoint.
type rawClient struct {
	url    string
	client *http.Client
}

// connect makes a client for a new HTTP/2 connection, which ends with the test.
func connect(tb testing.TB, to cluster.Endpoint, as cluster.Credential) rawClient {
	tb.Helper()
	return connectBy(tb, cluster.HTTP2, to, as)
}

func connectBy(tb testing.TB, protocol cluster.Protocol, to cluster.Endpoint, as cluster.Credential) rawClient {
	tb.Helper()
	c := rawClient{url: to.URL, client: to.HTTPClient(as, protocol)}
	tb.Cleanup(c.close)
	return c
}

func (c rawClient) close() { utilnet.CloseIdleConnectionsFor(c.client.Transport) }

// open sends a request and leaves the body to the caller.
func (c rawClient) open(ctx context.Context, r rawRequest) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodGet), c.url+r.path, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, r.header)
	if r.accept != "" {
		request.Header.Set("Accept", r.accept)
	}
	if r.gzip {
		request.Header.Set("Accept-Encoding", "gzip")
	}
	if r.body != "" {
		request.Header.Set("Content-Type", cmp.Or(r.contentType, acceptJSON))
	}
	return c.client.Do(request)
}

// try sends a request once, and reads the whole answer.
func (c rawClient) try(ctx context.Context, r rawRequest) (rawAnswer, error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return rawAnswer{}, err
	}
	defer response.Body.Close()
	answer := rawAnswer{code: response.StatusCode, header: response.Header}
	if answer.body, err = io.ReadAll(response.Body); err != nil || response.Header.Get("Content-Encoding") != "gzip" {
		return answer, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(answer.body))
	if err != nil {
		return answer, err
	}
	answer.body, err = io.ReadAll(unzipped)
	return answer, err
}

// ok is try for a request that must succeed.
func (c rawClient) ok(ctx context.Context, r rawRequest) (rawAnswer, error) {
	answer, err := c.try(ctx, r)
	if err == nil && answer.code/100 != 2 {
		err = fmt.Errorf("%s %s: %s", cmp.Or(r.method, http.MethodGet), r.path, answer)
	}
	return answer, err
}

// do is try, and ends the test if no answer comes.
func (c rawClient) do(tb testing.TB, r rawRequest) rawAnswer {
	tb.Helper()
	answer, err := c.try(tb.Context(), r)
	must(tb, err)
	return answer
}

// succeed is ok, and ends the test on an error.
func (c rawClient) succeed(tb testing.TB, r rawRequest) rawAnswer {
	tb.Helper()
	answer, err := c.ok(tb.Context(), r)
	must(tb, err)
	return answer
}
