package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// patience outlasts a controller's back-off, a kubelet's and a lease, on a loaded machine.
const patience = 5 * time.Minute

// settings are what the drills of one run share.
type settings struct {
	// watch is how long a drill goes on after the last relist.
	watch time.Duration
	// python is an interpreter that has the kubernetes package. Without one there is no Python operator.
	python string
	// busy has a place for each drill that may be starting servers. Too many at once cost the controllers their leases.
	busy chan struct{}
}

// A drill is one restore and recovery, on a cluster of its own.
type drill struct {
	plan
	settings

	cluster     *cluster.Cluster
	spare       *cluster.APIServer
	pawl        *pawltest.Pawl
	controllers []*controller
	client      atomic.Pointer[dynamic.Interface]
	recorder    recorder

	snapshot, incident string
	acknowledged       time.Time
}

// direct reaches the apiserver that runs, without pawl.
func (d *drill) direct() dynamic.Interface { return *d.client.Load() }

func (d *drill) use(server *cluster.APIServer) { d.client.Store(new(server.Dynamic(cluster.Admin))) }

// run plays one drill. If it fails, its logs are kept.
func run(ctx context.Context, p plan, s settings) (out outcome) {
	d := &drill{plan: p, settings: s, controllers: newControllers(s.python != "")}
	out.plan = p
	err := d.whileBusy(ctx, d.setUp, d.loseHistory, d.restore)
	if err == nil {
		err = d.recoverFrom(ctx, &out)
	}
	if out.controllers != nil {
		err = errors.Join(err, out.judge())
	}
	if err != nil && d.pawl != nil && ctx.Err() == nil {
		dir, saveErr := d.saveLogs(ctx)
		err = errors.Join(err, saveErr, fmt.Errorf("the logs are in %s", dir))
	}
	out.err = errors.Join(err, d.close())
	return out
}

func (d *drill) whileBusy(ctx context.Context, steps ...func(context.Context) error) error {
	d.busy <- struct{}{}
	defer func() { <-d.busy }()
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// setUp leaves every controller running through pawl, with three replicas.
func (d *drill) setUp(ctx context.Context) (err error) {
	if d.cluster, err = cluster.Start(ctx, cluster.Options{}); err != nil {
		return err
	}
	d.use(d.cluster.APIServers[0])
	if d.spare, err = d.cluster.AddSpareAPIServer(cluster.APIServerOptions{}); err != nil {
		return err
	}
	for _, kind := range []string{"Database", "Pool"} {
		if _, err := d.cluster.InstallCRD(ctx, cluster.CRD(group, kind)); err != nil {
			return err
		}
	}
	if d.pawl, err = pawltest.Start(ctx, pawltest.Options{Upstreams: d.cluster.Endpoints(), Flags: []string{"--heartbeat=default/pawl"}}); err != nil {
		return err
	}
	return d.each(func(c *controller) error {
		if err := d.create(ctx, c); err != nil {
			return err
		}
		if err := d.start(ctx, c); err != nil {
			return err
		}
		return d.rescale(ctx, c, 3)
	})
}

// loseHistory takes the snapshot, and then has every controller shrink what is in it.
func (d *drill) loseHistory(ctx context.Context) (err error) {
	manager := d.manager()
	if err := await(ctx, func() error { return d.has(ctx, manager, pods, "app=retired", 3) }); err != nil {
		return err
	}
	if d.recorder.restored, err = readContents(ctx, d.direct()); err != nil {
		return err
	}
	if d.snapshot, err = d.cluster.Etcd.Snapshot(ctx); err != nil {
		return err
	}
	if err := d.direct().Resource(deployments).Namespace(manager.name).Delete(ctx, "retired", metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := d.each(func(c *controller) error { return d.rescale(ctx, c, 1) }); err != nil {
		return err
	}
	if err := await(ctx, func() error { return d.has(ctx, manager, pods, "app=retired", 0) }); err != nil {
		return err
	}
	// The last deletions reach the informers, and the heartbeat moves on.
	return sleep(ctx, 2*time.Second)
}

// rescale changes a controller's parents, and waits until it has followed.
func (d *drill) rescale(ctx context.Context, c *controller, replicas int) error {
	if err := d.scale(ctx, c, replicas); err != nil {
		return err
	}
	return await(ctx, func() error { return d.hasScaled(ctx, c, replicas) })
}

func (d *drill) each(do func(*controller) error) error {
	var group errgroup.Group
	for _, c := range d.controllers {
		group.Go(func() error { return do(c) })
	}
	return group.Wait()
}

func (d *drill) manager() *controller {
	for _, c := range d.controllers {
		if c.kind == controllerManager {
			return c
		}
	}
	return nil
}

func (d *drill) saveLogs(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "pawl-drill-")
	if err != nil {
		return "", err
	}
	logs := map[string]string{"pawl.log": d.pawl.Log(), "times.log": fmt.Sprintln("acknowledged", d.acknowledged)}
	logs["incident.log"], _ = d.pawl.Ask(ctx, "incidents", "show", d.incident, "-o", "json") // There may be none.
	files, _ := filepath.Glob(filepath.Join(d.cluster.Dir, "*.log"))                         // The pattern is valid.
	for _, file := range files {
		logs[filepath.Base(file)] = process.Tail(file, 100_000)
	}
	for name, text := range logs {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(strings.TrimSpace(text)+"\n"), 0o600))
	}
	return dir, err
}

func (d *drill) close() (err error) {
	d.recorder.stop()
	for _, c := range d.controllers {
		if c.supervisor != nil {
			c.stop()
		}
	}
	if d.pawl != nil {
		err = d.pawl.Close()
	}
	if d.cluster != nil {
		err = errors.Join(err, d.cluster.Close())
	}
	return err
}

// await repeats check until it passes. It is slower and more patient than process.Poll, since many drills wait at once.
func await(ctx context.Context, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil || time.Now().After(deadline) || sleep(ctx, 500*time.Millisecond) != nil {
			return err
		}
	}
}
