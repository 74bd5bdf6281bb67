package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// BenchmarkHarmlessTooLargeRevision times the 504 for a list far above storage's revision. The target for pawl/direct is 1.1.
func BenchmarkHarmlessTooLargeRevision(b *testing.B) {
	c := cluster.New(b, cluster.Options{NoRelay: true})
	list := rawRequest{path: configMapsIn("default") + "?resourceVersion=999999999"}
	took := func(at cluster.Endpoint) float64 {
		begun := time.Now()
		if answer := connect(b, at, cluster.Admin).do(b, list); answer.code != http.StatusGatewayTimeout {
			b.Fatal(answer)
		}
		return time.Since(begun).Seconds()
	}
	pawl := startPawl(b, c.Endpoints())
	for b.Loop() {
		direct, through := took(c.APIServers[0].Endpoint), took(pawl.Endpoint)
		b.ReportMetric(direct, "direct-s")
		b.ReportMetric(through/direct, "pawl/direct")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkHarmlessOverload sends 1,500 different lists at once to an apiserver that is overloaded by them, and counts the
// requests for their resource that it gets. The target for pawl/direct is 1.1.
func BenchmarkHarmlessOverload(b *testing.B) {
	const lists = 1500
	c := cluster.New(b, cluster.Options{NoRelay: true})
	s, user := newSubject(b, c, 100<<10), newUser(b, c, allRights)
	var requests atomic.Int64
	// With so few seats the crowd takes 10 s at least, however fast the machine is.
	seats := make(chan struct{}, 15)
	server := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/configmaps") {
			requests.Add(1)
			select {
			case seats <- struct{}{}:
				defer func() { <-seats }()
				time.Sleep(100 * time.Millisecond)
			case <-r.Context().Done():
				return
			}
		}
		forward.ServeHTTP(w, r)
	}).Endpoint
	storm := func(at cluster.Endpoint) (sent, seconds float64) {
		client, begun := connect(b, at, user), time.Now()
		client.succeed(b, rawRequest{path: s.path})
		requests.Store(0)
		var crowd errgroup.Group
		for i := range lists {
			crowd.Go(func() error {
				_, err := client.ok(b.Context(), rawRequest{path: fmt.Sprintf("%s?labelSelector=shard!%%3D%d", s.collection, i)})
				return err
			})
		}
		must(b, crowd.Wait())
		return float64(requests.Load()), time.Since(begun).Seconds()
	}
	for b.Loop() {
		direct, directTook := storm(server)
		through, took := storm(startRelayingPawl(b, []cluster.Endpoint{server}).Endpoint)
		b.ReportMetric(through, "pawl-requests")
		b.ReportMetric(through/direct, "pawl/direct")
		b.ReportMetric(directTook, "direct-s")
		b.ReportMetric(took, "pawl-s")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkHarmlessCrowdOfInformers has one user start an informer for each of thousands of Secrets, under 40 writes a
// second, while another user lists Secrets. The targets are 1 s for that user's slowest list, and no server error.
func BenchmarkHarmlessCrowdOfInformers(b *testing.B) {
	c := cluster.New(b, cluster.Options{NoRelay: true})
	server, s := c.APIServers[0].Endpoint, newSubject(b, c, 0)
	crowd, other := newUser(b, c, allRights), newUser(b, c, allRights)
	go keepWriting(b.Context(), connect(b, server, cluster.Admin), s, 40)
	for _, informers := range []int{3000, 4500} {
		b.Run(fmt.Sprint(informers), func(b *testing.B) {
			for b.Loop() {
				startCrowd(b, "direct", server, crowd, other, s.namespace, informers)
				startCrowd(b, "pawl", startPawl(b, []cluster.Endpoint{server}).Endpoint, crowd, other, s.namespace, informers)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func startCrowd(b *testing.B, route string, at cluster.Endpoint, crowd, other cluster.Credential, namespace string, informers int) {
	b.Helper()
	var failed, synced atomic.Int32
	secrets := kubernetes.NewForConfigOrDie(countingServerErrors(at.Config(crowd), &failed)).CoreV1().RESTClient()
	// A running controller has its connection already.
	must(b, secrets.Get().Namespace(namespace).Resource("configmaps").Do(b.Context()).Error())
	slowestList := startBystander(b, at, other, "/api/v1/namespaces/"+namespace+"/secrets?resourceVersion=0")

	ctx, stop := context.WithTimeout(b.Context(), 2*time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	begun := time.Now()
	for i := range informers {
		one := cache.NewListWatchFromClient(secrets, "secrets", namespace, fields.OneTermEqualSelector("metadata.name", fmt.Sprint("s", i)))
		store := &cache.FakeCustomStore{ReplaceFunc: func([]any, string) error {
			synced.Add(1)
			return nil
		}}
		running.Go(func() { cache.NewReflector(one, &corev1.Secret{}, store, 0).RunWithContext(ctx) })
	}
	for ; int(synced.Load()) < informers; time.Sleep(100 * time.Millisecond) {
		must(b, ctx.Err())
	}
	b.ReportMetric(time.Since(begun).Seconds(), route+"-sync-s")
	b.ReportMetric(slowestList().Seconds(), route+"-slowest-list-s")
	b.ReportMetric(float64(failed.Load()), route+"-5xx")
}

// startBystander returns once test/bystander has had an answer. stop waits for one more, and returns the slowest since the first.
func startBystander(b *testing.B, at cluster.Endpoint, as cluster.Credential, path string) (stop func() time.Duration) {
	b.Helper()
	program, err := binaries.Build(b.Context(), "./test/bystander")
	must(b, err)
	dir := b.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	must(b, at.WriteKubeconfig(kubeconfig, as))
	bystander, err := process.Start(filepath.Join(dir, "log"), nil, program, "-kubeconfig="+kubeconfig, "-path="+path)
	must(b, err)
	b.Cleanup(bystander.Kill)
	awaitAnswer := func() {
		before := bystander.Log()
		must(b, bystander.Await(b.Context(), func(context.Context) error {
			if bystander.Log() == before {
				return errors.New("the bystander has had no further answer")
			}
			return nil
		}))
	}
	awaitAnswer()
	return func() (slowest time.Duration) {
		awaitAnswer()
		bystander.Kill()
		for _, line := range strings.Split(strings.TrimSpace(bystander.Log()), "\n")[1:] {
			took, err := time.ParseDuration(line)
			must(b, err)
			slowest = max(slowest, took)
		}
		return slowest
	}
}
