package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func wantLimit(answer rawAnswer, code int, naming string) error {
	if body := string(answer.body); answer.code != code || !strings.Contains(body, `"Status"`) || !strings.Contains(body, naming) {
		return fmt.Errorf("got %s, want a %d Status that names %q", answer, code, naming)
	}
	return nil
}

// stallUpload begins a create of the given length, and sends none of it until ctx ends.
func stallUpload(ctx context.Context, c rawClient, path string, length int64) (rawAnswer, error) {
	body, unsent := io.Pipe()
	defer context.AfterFunc(ctx, func() { unsent.Close() })()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path, body)
	if err != nil {
		return rawAnswer{}, err
	}
	request.ContentLength = length
	response, err := c.client.Do(request)
	if err != nil {
		return rawAnswer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return rawAnswer{code: response.StatusCode, header: response.Header, body: text}, err
}

func TestLimitsOnSize(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pawl, maps := startPawl(t, c.Endpoints()), configMapsIn(newNamespace(t, c))
	padded := func(size int) rawRequest {
		return rawRequest{path: maps, header: http.Header{"Padding": {strings.Repeat("x", size)}}}
	}
	for _, protocol := range []cluster.Protocol{cluster.HTTP1, cluster.HTTP2} {
		t.Run(string(protocol), func(t *testing.T) {
			client := connectBy(t, protocol, pawl.Endpoint, cluster.Admin)
			must(t, wantLimit(client.do(t, padded(257<<10)), http.StatusRequestHeaderFieldsTooLarge, "256 KiB"))
			must(t, wantLimit(client.do(t, rawRequest{path: "/api/v1/" + strings.Repeat("x", 254)}), http.StatusRequestURITooLong, "253 bytes"))
			answer, err := stallUpload(t.Context(), client, maps, 16<<20+1)
			must(t, err)
			must(t, wantLimit(answer, http.StatusRequestEntityTooLarge, "16 MiB"))

			nested := post(maps, `{"data":`+strings.Repeat("[", 100_000)+strings.Repeat("]", 100_000)+"}")
			want := connectBy(t, protocol, c.APIServers[0].Endpoint, cluster.Admin).do(t, nested)
			if got := client.do(t, nested); got.code != http.StatusBadRequest || got.String() != want.String() {
				t.Errorf("a deeply nested object got %s, want the apiserver's %s", got, want)
			}

			// The largest that users really bring still pass.
			client.succeed(t, padded(255<<10))
			client.succeed(t, post(maps, fmt.Sprintf(`{"metadata":{"generateName":"large-"},"data":{"a":%q}}`, strings.Repeat("x", 1<<20-1))))
		})
	}
}

func TestLimitsKeepOneClientsOverloadFromOthers(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pawl, namespace := startPawlUnder(t, 512<<20, c.Endpoints()), newNamespace(t, c)
	maps, leases := configMapsIn(namespace), "/apis/coordination.k8s.io/v1/namespaces/"+namespace+"/leases"
	const object, uploadSize = `{"metadata":{"generateName":"a-"}}`, 4 << 20

	for name, overload := range map[string]struct {
		as     cluster.Credential
		naming string
		lease  int // what the apiserver answers to its Lease
	}{
		"a user":     {newUser(t, c, allRights), "memory for requests", http.StatusCreated},
		"a stranger": {cluster.Anonymous, "memory for unauthenticated requests", http.StatusForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			greedy := connect(t, pawl.Endpoint, overload.as)
			greedy.do(t, rawRequest{path: maps})
			ctx, stop := context.WithCancel(t.Context())
			var uploads sync.WaitGroup
			defer uploads.Wait()
			defer stop()
			const count = 40
			answers := make(chan rawAnswer, count)
			for range count {
				uploads.Go(func() {
					answer, _ := stallUpload(ctx, greedy, maps, uploadSize)
					answers <- answer
				})
			}
			refusal := <-answers
			must(t, wantLimit(refusal, http.StatusTooManyRequests, overload.naming))
			if refusal.header.Get("Retry-After") == "" {
				t.Error("the refusal has no Retry-After")
			}

			large := object + strings.Repeat(" ", 3<<20-len(object)-1)
			connect(t, pawl.Endpoint, newUser(t, c, allRights)).succeed(t, post(maps, large))
			if answer := greedy.do(t, post(leases, object)); answer.code != overload.lease {
				t.Errorf("its own Lease got %s", answer)
			}

			stop()
			eventually(t, func(ctx context.Context) error {
				// The apiserver refuses this too, but not with 429.
				answer, err := greedy.try(ctx, post(maps, strings.Repeat(" ", uploadSize-1)))
				if err == nil && answer.code == http.StatusTooManyRequests {
					err = fmt.Errorf("after the uploads have ended: %s", answer)
				}
				return err
			})
		})
	}
}
