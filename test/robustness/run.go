package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	etcdMembers, apiservers, replicas = 3, 3, 2
	// calm is the time without faults at each end of a run.
	calm = 1500 * time.Millisecond
)

// options describe one run.
type options struct {
	seed uint64
	// duration is the time after which no round of faults begins, once there has been a restore.
	duration time.Duration
	// pause is what a worker waits between requests.
	pause time.Duration
	// relist is the longest that a controller's informer waits after a 410.
	relist time.Duration
	// brief ends the run once one replica's controllers have recovered. At a pawl that has restarted they wait 75 s.
	brief bool
	// direct leaves pawl out.
	direct bool
	// skip names kinds of faults to leave out.
	skip []string
	// script, if set, has the rounds to play instead of the seed's.
	script []round
	log    func(format string, args ...any)
}

// The seed also chooses pawl's flags, so that any six seeds in a row cover every combination.

func (o options) cache() string      { return []string{"none", "auto", "witness"}[o.seed%3] }
func (o options) linearizable() bool { return o.seed%2 == 1 && !o.direct }

// A run is the servers and the record of one seed.
//
//	clients -> fronts[0] -> pawls[0] ---------> each apiserver by name
//	clients -> fronts[1] -> pawls[1] -> back -> the apiservers behind one address
//
// Without pawl, the fronts lead to back.
type run struct {
	options  options
	random   *rand.Rand
	recorder *recorder

	cluster *plane
	back    *cluster.Balancer
	pawls   []*pawltest.Pawl
	fronts  []*front
	twins   *twins

	chronicle *chronicle
	eraBegan  history.Time
	incidents []history.Incident

	controllers []*controller
	// restores rises behind the fence, so a list that ends after that has the restored state.
	restores atomic.Int64
	// volumesDoomed makes controllers try to delete their volumes.
	volumesDoomed atomic.Bool
	// leftPoisoned has the apiservers that stay poisoned past an acknowledgement, and get no direct write meanwhile. Where
	// the two histories give an object the same revision, that would put the lost version back into storage.
	leftPoisoned sync.Map

	deployment atomic.Pointer[deployment]
	// leader is the candidate that was elected last, until it resigns.
	leader atomic.Pointer[candidate]

	// files are saved with the history, by name.
	files map[string]string
}

// record plays a scenario on a cluster. It returns the history, if there is a whole one, and pawl's logs.
func record(ctx context.Context, c *plane, o options, scenario func(*run, context.Context) error) (out outcome, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{
		options: o, random: rand.New(rand.NewPCG(o.seed, 0)), recorder: &recorder{began: time.Now()},
		cluster: c, controllers: newControllers(), files: map[string]string{},
	}
	defer func() {
		for replica, pawl := range r.pawls {
			r.files[fmt.Sprintf("pawl-%d.log", replica)] = pawl.Log()
		}
		out.files = r.files
		err = errors.Join(err, r.close())
	}()
	if err := r.start(ctx); err != nil {
		return out, err
	}
	err = scenario(r, ctx)
	r.twins.close()
	for replica := range r.pawls {
		err = errors.Join(err, r.recordMisses(ctx, replica))
	}
	if endErr := errors.Join(r.listIncidents(ctx), r.endEra(ctx)); endErr != nil {
		return out, errors.Join(err, endErr)
	}
	h := &r.recorder.history
	h.Seed, h.Replicas, h.Cache, h.Linearizable, h.Incidents = o.seed, len(r.pawls), o.cache(), o.linearizable(), r.incidents
	h.LeaseDuration, h.EventsFirst = leaseDuration, reconcilerUsers()
	out.history = h
	return out, err
}

func (r *run) start(ctx context.Context) (err error) {
	if r.back, err = cluster.StartBalancer(r.cluster.Endpoints()...); err != nil {
		return err
	}
	r.twins = newTwins(r.recorder, r.cluster.Endpoints(), r.back.Endpoint)
	for _, upstreams := range [replicas][]cluster.Endpoint{r.cluster.Endpoints(), {r.back.Endpoint}} {
		front := newFront(r.back.Endpoint)
		if !r.options.direct {
			if front.Endpoint, err = r.startPawl(ctx, upstreams); err != nil {
				return err
			}
			front.twins = r.twins
		}
		r.fronts = append(r.fronts, front)
	}
	first, err := r.cluster.newDeployment(ctx)
	if err != nil {
		return err
	}
	r.deploy(first)
	return r.beginEra(ctx)
}

func (r *run) startPawl(ctx context.Context, upstreams []cluster.Endpoint) (cluster.Endpoint, error) {
	flags := []string{"--profiling", fmt.Sprintf("--heartbeat=%s/pawl-%d", namespace, len(r.pawls)), "--leader-lease=" + namespace + "/" + leaseName}
	for _, user := range reconcilerUsers() {
		flags = append(flags, "--events-first="+user)
	}
	switch r.options.cache() {
	case "none":
		flags = append(flags, "--cache=none")
	case "witness":
		flags = append(flags, "--etcd-endpoints="+strings.Join(r.cluster.Etcd.URLs(), ","))
	}
	if r.options.linearizable() {
		flags = append(flags, "--reads=linearizable")
	}
	kubeconfig, err := r.cluster.writeKubeconfig(upstreams[0])
	if err != nil {
		return cluster.Endpoint{}, err
	}
	pawl, err := pawltest.Start(ctx, pawltest.Options{Upstreams: upstreams, KubeconfigFile: kubeconfig, Flags: flags})
	if err != nil {
		return cluster.Endpoint{}, err
	}
	r.pawls = append(r.pawls, pawl)
	return pawl.Endpoint, process.Poll(ctx, func(ctx context.Context) error {
		_, err := pawl.Scrape(ctx, "/readyz")
		return err
	})
}

func (r *run) close() (err error) {
	if r.chronicle != nil {
		r.chronicle.stop()
	}
	for _, front := range r.fronts {
		front.Cut()
	}
	if r.back != nil {
		r.back.Close()
	}
	for _, pawl := range r.pawls {
		err = errors.Join(err, pawl.Close())
	}
	return err
}

// play is the usual scenario: clients and faults, for the run's duration.
func (r *run) play(ctx context.Context) error {
	stopInformers := r.startInformers(ctx)
	defer stopInformers()
	stopWorkload := r.startWorkload(ctx)
	defer stopWorkload()

	end := time.Now().Add(r.options.duration)
	sleep(ctx, calm)
	rounds := schedule(r.options.seed, r.options.skip)
	if r.options.script != nil {
		rounds = slices.All(r.options.script)
	}
	for i, lanes := range rounds {
		if ctx.Err() != nil || i > firstRestore && time.Now().After(end) {
			break
		}
		if err := r.playRound(ctx, lanes); err != nil {
			return err
		}
	}
	sleep(ctx, calm)
	return errors.Join(ctx.Err(), r.awaitRecovery(ctx))
}
