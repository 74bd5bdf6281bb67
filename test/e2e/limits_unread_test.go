package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// connectWithoutRoom makes an HTTP/2 client that takes only the first bytes of an answer that it does not read.
func connectWithoutRoom(t *testing.T, to cluster.Endpoint) rawClient {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(to.CA)
	c := rawClient{url: to.URL, client: &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 4 << 10},
	}}}
	t.Cleanup(c.close)
	return c
}

func TestLimitsCountCachedAnswersThatAreNotRead(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pawl, maps := startPawlUnder(t, 256<<20, c.Endpoints(), "--cache=configmaps"), configMapsIn(newNamespace(t, c))
	user := newUser(t, c, allRights)
	const size, share = 240 << 10, 64 << 20
	own := connect(t, pawl.Endpoint, user)
	own.succeed(t, post(maps, fmt.Sprintf(`{"metadata":{"name":"a"},"data":{"a":%q}}`, strings.Repeat("x", size))))
	list := rawRequest{path: maps + "?resourceVersion=0", header: http.Header{"Authorization": {"Bearer " + user.Token}}}
	stalled := connectWithoutRoom(t, pawl.Endpoint)
	awaitCached(t, stalled, list)

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	for unread := 0; ; unread++ {
		response, err := stalled.open(ctx, list)
		must(t, err)
		if response.StatusCode != http.StatusOK {
			body, err := io.ReadAll(response.Body)
			must(t, err)
			must(t, wantLimit(rawAnswer{code: response.StatusCode, body: body}, http.StatusTooManyRequests, "memory for requests"))
			break
		}
		if unread > share/size+20 {
			t.Fatalf("pawl holds %d unread answers of %d KiB for one user", unread, size>>10)
		}
	}
	awaitCached(t, connect(t, pawl.Endpoint, newUser(t, c, allRights)), rawRequest{path: list.path})
	hangUp()
	awaitCached(t, own, rawRequest{path: list.path})
}
