package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func startPawlUnder(tb testing.TB, limit int64, upstreams []cluster.Endpoint, flags ...string) *pawltest.Pawl {
	tb.Helper()
	return pawltest.New(tb, pawltest.Options{Upstreams: upstreams, Flags: flags, Env: []string{fmt.Sprint("GOMEMLIMIT=", limit)}})
}

// A memoryCrowd is many clients that all make one request.
type memoryCrowd struct {
	size, users, perConnection int
	request                    rawRequest
	// together is how many wait for their answer's headers at once. Default: all.
	together int
	// read takes an answer's body. By default nobody reads.
	read func(context.Context, io.Reader)

	admitted, refused, failed atomic.Int64
	failure                   atomic.Pointer[error]
}

func readAt200KBASecond(ctx context.Context, body io.Reader) {
	for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
		if _, err := io.CopyN(io.Discard, body, 20_000); err != nil {
			return
		}
	}
}

// connectNarrowly makes a client that takes little more of an answer than it has read.
func connectNarrowly(tb testing.TB, to cluster.Endpoint, host int) rawClient {
	tb.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(to.CA)
	c := rawClient{url: to.URL, client: &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true, MaxConnsPerHost: 1,
		DialContext: to.From(byte(1 + host)).Config(cluster.Anonymous).Dial,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: 32 << 10},
	}}}
	tb.Cleanup(c.close)
	return c
}

// gather returns once every client has an answer's headers. The clients stay until the test ends.
func (c *memoryCrowd) gather(tb testing.TB, at cluster.Endpoint, users []cluster.Credential) {
	tb.Helper()
	for _, user := range users[:c.users] { // So that nobody is a stranger.
		connect(tb, at, user).do(tb, rawRequest{path: configMapsIn("default") + "/absent"})
	}
	var answered, running sync.WaitGroup
	tb.Cleanup(running.Wait)
	if c.together == 0 {
		c.together = c.size
	}
	var client rawClient
	turns := make(chan struct{}, c.together)
	for i := range c.size {
		user := i / c.perConnection % c.users
		if i%c.perConnection == 0 {
			client = connectNarrowly(tb, at, user)
		}
		client, request := client, c.request
		request.header = http.Header{"Authorization": {"Bearer " + users[user].Token}}
		turns <- struct{}{}
		answered.Add(1)
		running.Go(func() {
			response, err := client.open(tb.Context(), request)
			c.count(response, err)
			<-turns
			if answered.Done(); err != nil {
				return
			}
			defer response.Body.Close()
			if c.read != nil {
				c.read(tb.Context(), response.Body)
			}
			<-tb.Context().Done()
		})
	}
	answered.Wait()
}

func (c *memoryCrowd) count(response *http.Response, err error) {
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		c.admitted.Add(1)
		return
	}
	if err == nil {
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode == http.StatusTooManyRequests && strings.Contains(string(body), "pawl: past the limit") {
			c.refused.Add(1)
			return
		}
		err = fmt.Errorf("got %s", rawAnswer{code: response.StatusCode, body: body})
	}
	c.failed.Add(1)
	c.failure.Store(&err)
}

func paddedConfigMap(name string, size int) string {
	return fmt.Sprintf(`{"metadata":{"name":%q},"data":{"a":%q}}`, name, strings.Repeat("x", size))
}

func TestHarmlessSlowReadersOfAListGet429AndLeasesPass(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pawl, namespace, user := startPawlUnder(t, 256<<20, c.Endpoints()), newNamespace(t, c), newUser(t, c, allRights)
	own, maps := connect(t, pawl.Endpoint, user), configMapsIn(namespace)
	own.succeed(t, post(maps, paddedConfigMap("large", 500_000)))

	// A Table is never cached.
	list := rawRequest{path: maps + "?includeObject=Object", accept: acceptJSON + asTable}
	crowd := &memoryCrowd{size: 30, users: 1, perConnection: 30, together: 1, request: list}
	crowd.gather(t, pawl.Endpoint, []cluster.Credential{user})
	if crowd.admitted.Load() < 10 || crowd.refused.Load() == 0 || crowd.failed.Load() > 0 {
		t.Errorf("%d were admitted, %d refused and %d failed", crowd.admitted.Load(), crowd.refused.Load(), crowd.failed.Load())
	}
	own.succeed(t, post("/apis/coordination.k8s.io/v1/namespaces/"+namespace+"/leases", `{"metadata":{"name":"a"}}`))
	connect(t, pawl.Endpoint, newUser(t, c, allRights)).succeed(t, list)
}
