package proxy

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/process"
)

// concurrentPodReads is how many pods an account reads at once.
const concurrentPodReads = 8

// oldProcesses describes the old processes of every incident, from memory.
func (p *Proxy) oldProcesses() (described []*pawlv1.OldProcess) {
	for _, old := range p.processes.Old() {
		described = append(described, admin.DescribeOld(old))
	}
	return described
}

// oldProcessesOf describes one incident's old processes, after a short look at their pods.
func (p *Proxy) oldProcessesOf(ctx context.Context, incident uint64) []*pawlv1.OldProcess {
	ctx, cancel := context.WithTimeout(ctx, podTimeout)
	defer cancel()
	var reads errgroup.Group
	reads.SetLimit(concurrentPodReads)
	for _, old := range p.processes.Old() {
		if old.Incident == incident && ctx.Err() == nil {
			reads.Go(func() error {
				p.pods.look(ctx, old.Pod)
				return nil
			})
		}
	}
	_ = reads.Wait()
	return slices.DeleteFunc(p.oldProcesses(), func(old *pawlv1.OldProcess) bool { return old.GetIncident() != incident })
}

func describeProcesses(processes []process.Info) (described []*pawlv1.Process) {
	for _, info := range processes {
		described = append(described, &pawlv1.Process{
			Name: info.Name, Exact: info.Exact, Watches: uint32(info.Watches), LastSeen: admin.Timestamp(info.Seen),
		})
	}
	return described
}
