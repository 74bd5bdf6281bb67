package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A stage is a cluster with an operator, and perhaps a pawl between them.
type stage struct {
	out       io.Writer
	cluster   *cluster.Cluster
	apiserver cluster.Endpoint
	databases schema.GroupVersionResource
	pawl      *pawltest.Pawl
	operator  *operator

	began    time.Time
	snapshot string
	// backedUp is what the snapshot holds, and lost what storage held just before the restore.
	backedUp, lost state
}

func setStages(ctx context.Context, direct, guarded *stage) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return direct.set(ctx, false) })
	group.Go(func() error { return guarded.set(ctx, true) })
	return group.Wait()
}

func (s *stage) set(ctx context.Context, withPawl bool) (err error) {
	// With no kube-controller-manager, nothing would remove the finalizer that this plugin puts on each claim.
	if s.cluster, err = cluster.Start(ctx, cluster.Options{Flags: []string{"--disable-admission-plugins=StorageObjectInUseProtection"}}); err != nil {
		return err
	}
	s.apiserver = s.cluster.APIServers[0].Endpoint
	if s.databases, err = s.cluster.InstallCRD(ctx, cluster.CRD("example.com", "Database")); err != nil {
		return err
	}
	against := s.apiserver
	if withPawl {
		// A bumped restore empties the apiserver's watch caches, so the only copies of what it loses are in pawl's.
		flags := []string{"--heartbeat=default/pawl", "--cache=databases.example.com,statefulsets.apps,persistentvolumeclaims"}
		if s.pawl, err = pawltest.Start(ctx, pawltest.Options{Upstreams: s.cluster.Endpoints(), Flags: flags}); err != nil {
			return err
		}
		against = s.pawl.Endpoint
	}
	s.operator, err = startOperator(ctx, s.cluster, against)
	return err
}

func (s *stage) close() (err error) {
	if s.operator != nil {
		s.operator.Kill()
	}
	if s.pawl != nil {
		err = s.pawl.Close()
	}
	if s.cluster != nil {
		err = errors.Join(err, s.cluster.Close())
	}
	return err
}

func (s *stage) say(who, format string, args ...any) {
	fmt.Fprintf(s.out, "  %4.1fs  %-9s %s\n", time.Since(s.began).Seconds(), who, fmt.Sprintf(format, args...))
}

// quote shows what a command printed.
func (s *stage) quote(command, output string) {
	s.say("admin", "$ %s", command)
	for line := range strings.Lines(output) {
		fmt.Fprintln(s.out, strings.TrimRight("         | "+line, " \n"))
	}
}
