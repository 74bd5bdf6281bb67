package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// A memorySite is a cluster with a list of 10 MB, one of 40 MB, a small object and one of a megabyte.
type memorySite struct {
	*rescueSite
	users              []cluster.Credential
	list, ballast, few string
	changes            int
}

// A memoryCase is a crowd that is past the limits, unless all of it must fit.
type memoryCase struct {
	name   string
	crowd  *memoryCrowd
	cached bool
	fits   bool
	// events of eventSize are written once the crowd is there.
	events, eventSize int
}

// cases are for a limit of so many times 256 MiB.
func (s *memorySite) cases(b *testing.B, scale int) []memoryCase {
	watch := watchFrom(s.few, presentRevision(b, s.direct, s.few))
	watch.accept = acceptProtobuf
	watchers := func(size, users, perConnection int) *memoryCrowd {
		return &memoryCrowd{size: size, users: users, perConnection: perConnection, together: 32, request: watch}
	}
	informers := watchers(map[int]int{1: 500, 4: 4500}[scale], 1, 500)
	informers.request.path += "&fieldSelector=metadata.name%3Dlarge"
	list := rawRequest{path: s.list, accept: acceptProtobuf}
	write := rawRequest{method: http.MethodPost, path: s.few + "?dryRun=All", body: paddedConfigMap("new", 1_000_000)}
	return []memoryCase{
		{name: "informers", crowd: informers, fits: true},
		{name: "slow-lists", crowd: &memoryCrowd{size: 250, users: 1, perConnection: 2, request: list, read: readAt200KBASecond}, fits: scale == 4},
		{name: "slow-lists-of-four", crowd: &memoryCrowd{size: 150 * scale, users: 4, perConnection: 10, request: list, read: readAt200KBASecond}},
		{name: "cached-lists", crowd: &memoryCrowd{size: 500 * scale, users: 4, perConnection: 10, request: list}, cached: true},
		{name: "idle-watches", crowd: watchers(2000*scale, 4, 100)},
		{name: "stalled-watchers", crowd: watchers(750*scale, 4, 50), events: 30, eventSize: 20_000},
		{name: "connections", crowd: watchers(400*scale*scale/(1+scale/2), 4, 1)},
		{name: "large-gets", crowd: &memoryCrowd{size: 250 * scale, users: 4, perConnection: 50, request: rawRequest{path: s.few + "/large", accept: acceptProtobuf}}},
		{name: "large-events", crowd: watchers(250*scale, 4, 50), events: 1, eventSize: 1_000_000},
		{name: "large-writes", crowd: &memoryCrowd{size: 60 * scale, users: 4, perConnection: 5, request: write}},
	}
}

// BenchmarkHarmlessMemory reports pawl's peak resident set as a share of GOMEMLIMIT, and fails above 1. The cache holds
// 40 MB meanwhile. Each crowd is refused nothing but by a 429, and a Lease passes beside it.
func BenchmarkHarmlessMemory(b *testing.B) {
	// The apiserver must not be what holds a crowd back.
	unlimited := []string{"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0"}
	s := &memorySite{rescueSite: newRescueSite(b, cluster.Options{NoRelay: true, Flags: unlimited}, nil)}
	s.list, s.ballast, s.few = s.fill(b, "list", 1000, 10_000), s.fill(b, "ballast", 4000, 10_000), s.fill(b, "few", 1, 0)
	s.direct.succeed(b, post(s.few, paddedConfigMap("large", 1_000_000)))
	for range 4 {
		s.users = append(s.users, newUser(b, s.Cluster, allRights))
	}
	b.Run("list-at-full-speed", s.timeList)
	for _, scale := range []int{1, 4} {
		for i, named := range s.cases(b, scale) {
			b.Run(fmt.Sprintf("%dMiB/%s", 256*scale, named.name), func(b *testing.B) { s.measure(b, int64(scale)<<28, s.cases(b, scale)[i]) })
		}
	}
}

// timeList compares a forwarded list under the smallest window with a direct one.
func (s *memorySite) timeList(b *testing.B) {
	through := connect(b, startPawlUnder(b, 256<<20, s.Endpoints(), "--cache=none").Endpoint, cluster.Admin)
	var took [2]time.Duration
	for range 15 {
		for i, client := range []rawClient{s.direct, through} {
			began := time.Now()
			response, err := client.open(b.Context(), rawRequest{path: s.list, accept: acceptProtobuf})
			must(b, err)
			_, err = io.Copy(io.Discard, response.Body)
			must(b, errors.Join(err, response.Body.Close()))
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(took[1])/float64(took[0]), "time/direct")
}

func (s *memorySite) measure(b *testing.B, limit int64, c memoryCase) {
	p := startPawlUnder(b, limit, s.Endpoints(), "--cache=auto")
	own := connect(b, p.Endpoint, s.users[0])
	awaitCached(b, own, rawRequest{path: s.ballast, accept: acceptProtobuf})
	if c.cached {
		awaitCached(b, own, c.crowd.request)
	} else if c.crowd.request.body == "" {
		// The cache declines a request with an option that it does not know.
		c.crowd.request.path += map[bool]string{true: "&", false: "?"}[c.crowd.together > 0] + "forwarded=1"
	}
	c.crowd.gather(b, p.Endpoint, s.users)
	for range c.events {
		s.changes++
		s.direct.succeed(b, rawRequest{
			method: http.MethodPatch, path: s.few + "/lost-00000", contentType: "application/merge-patch+json",
			body: paddedConfigMap("lost-00000", c.eventSize+s.changes),
		})
	}
	began := time.Now()
	own.succeed(b, post("/apis/coordination.k8s.io/v1/namespaces/few/leases", `{"metadata":{"generateName":"a-"}}`))
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "lease-ms")
	time.Sleep(2 * time.Second) // For buffers to fill.

	proc, err := procfs.NewProc(p.Pid())
	must(b, err)
	status, err := proc.NewStatus()
	must(b, err)
	crowd := c.crowd
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(status.VmHWM)/float64(limit), "peak/limit")
	b.ReportMetric(float64(status.RssFile>>20), "mapped-MiB")
	b.ReportMetric(float64(crowd.admitted.Load()), "admitted")
	b.ReportMetric(float64(crowd.refused.Load()), "refused")
	if int64(status.VmHWM) > limit || c.fits && crowd.refused.Load() > 0 {
		b.Errorf("pawl had %d MiB resident, admitted %d and refused %d", status.VmHWM>>20, crowd.admitted.Load(), crowd.refused.Load())
	}
	if failure := crowd.failure.Load(); failure != nil {
		b.Errorf("%d requests failed, one with: %v", crowd.failed.Load(), *failure)
	}
}
