package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// candidates has two share a replica, so that the Lease passes both within one pawl and between two.
const candidates = 3

// A deployment is the pods of the candidates. It is replaced after each restore: pawl refuses old processes' writes
// anyway, so they would say nothing of One leader.
type deployment struct {
	pods     [candidates]cluster.Credential
	replaced context.Context
	replace  context.CancelFunc
}

// newDeployment creates pods that do not run yet. It needs a healthy cluster.
func (p *plane) newDeployment(ctx context.Context) (*deployment, error) {
	d := &deployment{}
	d.replaced, d.replace = context.WithCancel(context.Background())
	group, ctx := errgroup.WithContext(ctx)
	for n := range d.pods {
		group.Go(func() (err error) {
			if d.pods[n], err = p.Pod(ctx, namespace, fmt.Sprint("candidate-", serial.Add(1))); err != nil {
				return err
			}
			_, err = p.Grant(ctx, d.pods[n], namespace, cluster.Rule("*", "*", configMaps.name, widgets.name, leases.name))
			return err
		})
	}
	return d, group.Wait()
}

// deploy stops the candidates that run, if any, and has others take their places.
func (r *run) deploy(next *deployment) {
	if old := r.deployment.Swap(next); old != nil {
		old.replace()
	}
}
