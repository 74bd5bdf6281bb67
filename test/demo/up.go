package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const invitation = `
A Database went from 2 replicas to 1 and back to 2, and the watch cache of %[1]s stopped at 1. In another terminal:

List it as an operator does at its start, from that apiserver ("replicas":1) and through pawl ("replicas":2):
  %[2]s --kubeconfig %[3]s get --raw '%[5]s'
  %[2]s --kubeconfig %[4]s get --raw '%[5]s'

Use the cluster through pawl, and see what pawl makes of it:
  %[2]s --kubeconfig %[4]s get namespaces
  %[6]s status --state-dir %[7]s

Ctrl-C stops everything and deletes its data.
`

// leaveRunning sets up the fault, puts pawl in front of both apiservers, and waits for ctx to end.
func leaveRunning(ctx context.Context, s *stage) error {
	const namespace = "default"
	kubectl, err := cluster.Kubectl(ctx)
	if err != nil {
		return err
	}
	direct := filepath.Join(s.cluster.Dir, "lagging.kubeconfig")
	err = errors.Join(
		s.lagging.WriteKubeconfig(direct, cluster.Admin),
		s.scale(ctx, namespace, wanted),
		s.scale(ctx, namespace, scaledDown),
		s.stopCacheAt(ctx, namespace, scaledDown),
		s.scale(ctx, namespace, wanted),
	)
	if err != nil {
		return err
	}
	pawl, err := pawltest.Start(ctx, pawltest.Options{Upstreams: []cluster.Endpoint{s.lagging.Endpoint, s.healthy.Endpoint}})
	if err != nil {
		return err
	}
	list := fmt.Sprintf("/apis/%s/%s?resourceVersion=0", s.databases.GroupVersion(), s.databases.Resource)
	fmt.Fprintf(s.out, invitation, s.lagging.Name, kubectl, direct, pawl.OwnerKubeconfig, list, s.pawl, pawl.StateDir)
	<-ctx.Done()
	return pawl.Close()
}
