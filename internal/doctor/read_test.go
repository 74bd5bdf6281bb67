package doctor

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestTenThousandPodsTakeTwentyPages(t *testing.T) {
	const pods = 10_000
	c := cluster.New(t, cluster.Options{})
	storePods(t, c, pods)

	var requests map[string]int
	config := c.APIServers[0].Config(cluster.Admin)
	config.AcceptContentTypes = runtime.ContentTypeProtobuf
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if query := r.URL.Query(); r.Method != http.MethodGet || query.Has("resourceVersion") || !query.Has("limit") {
				t.Errorf("%s %s is not a paged quorum list", r.Method, r.URL)
			}
			requests[path.Base(r.URL.Path)]++
			return next.RoundTrip(r)
		})
	})
	client := kubernetes.NewForConfigOrDie(config)
	check := func(read func(context.Context, kubernetes.Interface, Target) (*Snapshot, error), others ...string) {
		requests = map[string]int{}
		s, err := read(t.Context(), client, Target{})
		if err != nil {
			t.Fatal(err)
		}
		want := map[string]int{resourcePods: pods / pageSize, resourceNodes: 1}
		for _, resource := range others {
			want[resource] = 1
		}
		expect(t, len(s.Pods), pods)
		expect(t, requests, want)
	}
	check(ReadProbes, resourceEvents)
	check(ReadWorkloads, resourceDaemonSets, resourceStatefulSets, resourceDeployments, resourceReplicaSets, resourceControllerRevisions)
}

// storePods writes straight to etcd, which takes a fraction of the time that as many creates would.
func storePods(t *testing.T, c *cluster.Cluster, count int) {
	var puts []clientv3.Op
	for i := range count {
		pod := fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"default","name":"pod-%d"}}`, i)
		puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/pods/default/pod-%d", i), pod))
	}
	for batch := range slices.Chunk(puts, 100) {
		if _, err := c.Etcd.Client.Txn(t.Context()).Then(batch...).Commit(); err != nil {
			t.Fatal(err)
		}
	}
	// While the watch cache catches up, the apiserver may ask for retries, which would count as requests.
	cached := c.APIServers[0].Client(cluster.Admin).CoreV1().Pods("default")
	if err := process.Poll(t.Context(), func(ctx context.Context) error {
		_, err := cached.Get(ctx, fmt.Sprintf("pod-%d", count-1), metav1.GetOptions{ResourceVersion: "0"})
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestAListThatFailsHalfwayIsNeverShort(t *testing.T) {
	expired := apierrors.NewResourceExpired("compacted")
	for name, c := range map[string]struct {
		faults []error // of successive second pages
		want   string
	}{
		"it starts again":  {[]error{expired}, "2 items, forbidden [], error <nil>"},
		"but not for ever": {slices.Repeat([]error{expired}, listAttempts), "0 items, forbidden [], error list nodes: compacted"},
		"a right is lost":  {[]error{apierrors.NewForbidden(corev1.Resource("nodes"), "", nil)}, "0 items, forbidden [nodes], error <nil>"},
		"an outage":        {[]error{apierrors.NewServiceUnavailable("down")}, "0 items, forbidden [], error list nodes: down"},
	} {
		page := func(_ context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
			got := &corev1.NodeList{Items: make([]corev1.Node, 1)}
			if options.Continue == "" {
				got.Continue = "more"
			} else if len(c.faults) > 0 {
				err := c.faults[0]
				c.faults = c.faults[1:]
				return nil, err
			}
			return got, nil
		}
		r := newReader(nil, Target{})
		items := list(t.Context(), r, resourceNodes, "", page, trimNode)
		if got := fmt.Sprintf("%d items, forbidden %v, error %v", len(items), r.snapshot.Forbidden, r.err); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
