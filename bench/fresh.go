package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	crowdSize = 200
	// Before 1.31 a whole crowd of quorum lists can outlast the apiserver's timeout, so a tenth stands for it.
	directCrowdSize = 20
	witnessRounds   = 30
)

// crowd has new clients each list one node's pods within a second, as kubelets do after an outage.
// Through pawl they ask for revision 0. Directly they need quorum lists to be as fresh.
func (r *rig) crowd(ctx context.Context) error {
	direct, err := r.crowdCost(ctx, fmt.Sprint(directCrowdSize, " quorum lists"), r.apiserver, "", directCrowdSize)
	if err != nil {
		return err
	}
	pawl, through, err := r.startPawl(ctx)
	if err != nil {
		return err
	}
	defer pawl.Close()
	for _, state := range []string{"cold cache", "warm cache"} {
		cost, err := r.crowdCost(ctx, state, through, "0", crowdSize)
		if err != nil {
			return err
		}
		// From 1.31 the apiserver answers quorum lists from its own cache, and there is less to save.
		if r.cluster.APIServers[0].Minor < 31 {
			r.report.atLeast(20, "crowd, "+state+": control plane CPU saved, times", direct*crowdSize/directCrowdSize/cost)
		}
	}
	return nil
}

// crowdCost returns the control plane's CPU time. Every answer must hold a write made just before.
func (r *rig) crowdCost(ctx context.Context, name string, c contender, revision string, size int) (float64, error) {
	conns, closeAll, err := c.connectMany(size)
	if err != nil {
		return 0, err
	}
	defer closeAll()
	written, err := r.touchPod(ctx, 0)
	if err != nil {
		return 0, err
	}
	var clients errgroup.Group
	cpu, begun := r.apiserver.cpu(), time.Now()
	for i, conn := range conns {
		clients.Go(func() error {
			time.Sleep(time.Duration(i) * time.Second / time.Duration(size))
			a, err := conn.fetch(ctx, nodeList(wire.Protobuf, fmt.Sprint("node-", i%(r.pods/podsPerNode)), revision))
			if err != nil {
				return err
			}
			return a.isFresh(written)
		})
	}
	err = clients.Wait()
	cost := micros(r.apiserver.cpu()-cpu) / 1000
	r.report.measure("crowd", name, c.name, "control plane CPU ms", cost)
	r.report.measure("crowd", name, c.name, "ms until all are answered", micros(time.Since(begun))/1000)
	return cost, err
}

// isFresh checks a node's list against a revision that was committed before it was asked for.
func (a answer) isFresh(committed string) error {
	uids, listed, err := a.content()
	got, _ := consistency.ParseRevision(listed)
	if want, _ := consistency.ParseRevision(committed); err == nil && (got < want || len(uids) < podsPerNode) {
		return fmt.Errorf("%s gave %d pods at revision %d, after revision %d was committed", a.uri, len(uids), got, want)
	}
	return err
}

// witness times quorum lists of one node's pods, one at a time, while only other resources change.
func (r *rig) witness(ctx context.Context) error {
	pawl, through, err := r.startPawl(ctx, "--etcd-endpoints="+strings.Join(r.cluster.Etcd.URLs(), ","))
	if err != nil {
		return err
	}
	defer pawl.Close()
	q := nodeList(wire.Protobuf, r.sample.node, "")
	contenders := []contender{through, r.apiserver}
	conns, times := make([]connection, len(contenders)), make([][]float64, len(contenders))
	for i, c := range contenders {
		if conns[i], err = c.connect(); err == nil {
			_, err = conns[i].fetchHot(ctx, q, i == 0)
		}
		if err != nil {
			return err
		}
	}
	for round := range witnessRounds * len(conns) {
		took, err := r.timeAfterWrite(ctx, conns[round%len(conns)], q)
		if err != nil {
			return err
		}
		times[round%len(conns)] = append(times[round%len(conns)], micros(took)/1000)
	}
	for i, c := range contenders {
		r.report.measure("witness", "quorum "+q.String(), c.name, "median ms", median(times[i]))
	}
	r.report.atLeast(10, "quorum list by node with the witness: times faster", median(times[1])/median(times[0]))
	return nil
}

// timeAfterWrite moves storage on, so that neither side can know its revision without asking.
func (r *rig) timeAfterWrite(ctx context.Context, conn connection, q query) (time.Duration, error) {
	written, err := r.touchOther(ctx, 0)
	if err != nil {
		return 0, err
	}
	begun := time.Now()
	a, err := conn.fetch(ctx, q)
	took := time.Since(begun)
	if err != nil {
		return 0, err
	}
	return took, a.isFresh(written)
}
