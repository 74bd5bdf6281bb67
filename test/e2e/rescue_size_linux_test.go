package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A bulkLoss is a restore that loses many ConfigMaps.
type bulkLoss struct {
	restore, cache string
	count, size    int
}

// rescue returns a pawl that has rescued and exported all of a loss, and the time from its fence to the end of the rescue.
func (l bulkLoss) rescue(tb testing.TB) (*pawltest.Pawl, time.Duration) {
	tb.Helper()
	s := newRescueSite(tb, cluster.Options{NoRelay: true}, nil)
	collection := s.fill(tb, "bulk", l.count, l.size)
	p := pawltest.New(tb, pawltest.Options{Upstreams: s.Endpoints(), Flags: []string{"--cache=" + l.cache}, Env: []string{"GOMEMLIMIT=256MiB"}})
	if s.mark(tb, p); l.cache != "none" {
		awaitCached(tb, connect(tb, p.Endpoint, cluster.Admin), rawRequest{path: collection, accept: acceptProtobuf})
	}
	must(tb, rescueRestores[l.restore](tb.Context(), s.Etcd, s.snapshot))
	awaitRescueLog(tb, p, logFenced)
	fenced := time.Now()
	awaitRescueLog(tb, p, logRescued)
	took := time.Since(fenced)
	awaitWholeExport(tb, p).wantFilled(tb, l.count)
	return p, took
}

// An incident lists 10,000 objects at most, and a rescue compares 10,000 after each list.
func TestRescueOfMoreThanAnIncidentLists(t *testing.T) {
	t.Parallel()
	bulkLoss{restore: "plain", cache: "configmaps", count: 12_000}.rescue(t)
}

// BenchmarkRescue reports pawl's peak resident memory through a rescue and an export, and fails above GOMEMLIMIT.
func BenchmarkRescue(b *testing.B) {
	for _, loss := range []bulkLoss{
		{"plain", "none", 4700, 10_000}, {"bumped", "configmaps", 4700, 10_000},
		{"plain", "none", 12_000, 0}, {"bumped", "configmaps", 12_000, 0},
	} {
		b.Run(fmt.Sprintf("%s/cache=%s/%dx%dB", loss.restore, loss.cache, loss.count, loss.size), func(b *testing.B) {
			p, took := loss.rescue(b)
			proc, err := procfs.NewProc(p.Pid())
			must(b, err)
			status, err := proc.NewStatus()
			must(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took.Seconds(), "rescue-s")
			b.ReportMetric(float64(status.VmHWM>>20), "peak-MiB")
			if status.VmHWM > 256<<20 {
				b.Errorf("pawl had %d MiB resident", status.VmHWM>>20)
			}
		})
	}
}
