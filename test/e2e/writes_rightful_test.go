package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// rotated returns the same process with a new token of its pod.
func (k candidate) rotated(t *testing.T, through cluster.Endpoint) candidate {
	t.Helper()
	admin := sharedCluster(t).APIServers[0].Client(cluster.Admin).CoreV1()
	issued, err := admin.ServiceAccounts(k.namespace).CreateToken(t.Context(), k.name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: k.name}},
	}, metav1.CreateOptions{})
	must(t, err)
	k.as.Token = issued.Status.Token
	return k.through(t, through)
}

// renewsBy has a leader's later renewals take another way than its writes.
func (e election) renewsBy(t *testing.T, renewer candidate) {
	t.Helper()
	must(t, errors.Join(e.first.lead(t.Context(), shortLease), renewer.lead(t.Context(), longLease)))
	time.Sleep(shortLease * time.Second)
	must(t, e.first.write(t.Context()))
}

func TestRightfulLeaderIsNotRefused(t *testing.T) {
	t.Parallel()
	elections(t, map[string]func(*testing.T, election){
		"one that never led": func(t *testing.T, e election) {
			e.first.lapse(t)
			must(t, e.second.write(t.Context()))
		},
		"renewals not through pawl": func(t *testing.T, e election) {
			e.renewsBy(t, e.first.through(t, e.c.APIServers[1].Endpoint))
			adminWant(t, e.p.Pawl, "status", "renews it by another way")
		},
		"renewals through another replica, and restarts of pawl": replicasElectionStory,
		"a rotated token": func(t *testing.T, e election) {
			e.renewsBy(t, e.first.rotated(t, e.p.Endpoint))
		},
		"renewals by patch": func(t *testing.T, e election) {
			must(t, e.first.lead(t.Context(), shortLease))
			patch := fmt.Appendf(nil, `{"spec": {"renewTime": %q, "leaseDurationSeconds": %d}}`, time.Now().UTC().Format(metav1.RFC3339Micro), longLease)
			_, err := e.first.CoordinationV1().Leases(e.first.namespace).Patch(t.Context(), "leader", types.MergePatchType, patch, metav1.PatchOptions{})
			must(t, err)
			time.Sleep(shortLease * time.Second)
			must(t, e.first.write(t.Context()))
		},
		"a restarted container that stands by": func(t *testing.T, e election) {
			e.depose(t)
			wantLocked(t, e.first.write(t.Context()), "no longer holds")
			// No look at the pod shows the restart: it has no status.
			eventually(t, func(ctx context.Context) error {
				e.first.connection.close()
				return e.first.write(ctx)
			})
		},
		"a restarted container that writes before it leads": func(t *testing.T, e election) {
			e.first.lapse(t)
			status := fmt.Appendf(nil, `{"status": {"containerStatuses": [{"name": "first", "state": {"running": {"startedAt": %q}}}]}}`,
				time.Now().UTC().Format(time.RFC3339))
			_, err := e.second.CoreV1().Pods(e.first.namespace).Patch(t.Context(), "first", types.MergePatchType, status, metav1.PatchOptions{}, "status")
			must(t, err)
			restarted := e.first.through(t, e.p.Endpoint)
			restarted.name = "first-again"
			must(t, errors.Join(restarted.write(t.Context()), restarted.lead(t.Context(), longLease), restarted.write(t.Context())))
		},
		"an unnamed Lease that it has lost": func(t *testing.T, e election) {
			must(t, errors.Join(e.first.lead(t.Context(), longLease), e.first.set(t.Context(), "shard", "first", shortLease)))
			time.Sleep(shortLease * time.Second)
			must(t, errors.Join(e.second.set(t.Context(), "shard", "second", longLease), e.first.write(t.Context())))
		},
		"a clean release": func(t *testing.T, e election) {
			ctx := t.Context()
			must(t, errors.Join(e.first.lead(ctx, longLease), e.first.write(ctx), e.first.release(ctx), e.second.lead(ctx, longLease), e.second.write(ctx)))
			wantLocked(t, e.first.write(ctx), "no longer holds")
		},
		"several callers behind one address": func(t *testing.T, e election) {
			e.first.as = newUser(t, e.c, allRights)
			e.second.as = e.first.as
			e.first, e.second = e.first.through(t, e.p.From(200)), e.second.through(t, e.p.From(200))
			e.first.lapse(t)
			must(t, errors.Join(e.second.write(t.Context()), e.second.lead(t.Context(), longLease), e.second.write(t.Context())))
			adminWant(t, e.p.Pawl, "status", "only by an address")
		},
		"a slow apiserver": slowRenewalStory,
	})
}

func replicasElectionStory(t *testing.T, e election) {
	other := startGuarded(t, pawltest.Options{Upstreams: e.c.Endpoints(), Flags: []string{"--leader-lease=*"}})
	moved := e.first.through(t, other.Endpoint)
	e.renewsBy(t, moved)
	other.crash(t)
	moved = moved.through(t, other.Endpoint)
	must(t, errors.Join(moved.write(t.Context()), moved.lead(t.Context(), longLease), moved.write(t.Context())))
	// The next renewal has given it a term again.
	moved.lapse(t)
	wantLocked(t, moved.write(t.Context()), "no longer holds")
}

func slowRenewalStory(t *testing.T, e election) {
	p, slow := startGated(t, e.c, "--leader-lease=*")
	leader := e.first.through(t, p.Endpoint)
	for _, committed := range []bool{true, false} {
		must(t, leader.lead(t.Context(), shortLease))
		open, renewed := slow.hold(t, http.MethodPut, committed, func(ctx context.Context) error { return leader.lead(ctx, longLease) })
		time.Sleep(shortLease * time.Second)
		reads := slow.leaseReads.Load()
		written := inBackground(t, leader.write)
		if !committed {
			// The write has found the Lease unchanged, and waits for the renewal.
			for slow.leaseReads.Load() == reads && len(written) == 0 {
				time.Sleep(time.Millisecond)
			}
			open()
		}
		must(t, <-written)
		open()
		must(t, <-renewed)
	}
}

// A frozen apiserver takes a renewal and never answers. The next goes to the other.
func frozenRenewalStory(t *testing.T, c *cluster.Cluster) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--leader-lease=*"}})
	leader := newCandidate(t, c, p.Endpoint, newNamespace(t, c), "leader")
	within := func(ctx context.Context, send func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		return send(ctx)
	}
	for _, frozen := range c.APIServers {
		must(t, leader.lead(t.Context(), shortLease))
		frozen.Freeze()
		t.Cleanup(frozen.Thaw)
		ends := time.Now().Add(shortLease * time.Second)
		eventually(t, func(ctx context.Context) error {
			return within(ctx, func(ctx context.Context) error { return leader.lead(ctx, longLease) })
		})
		time.Sleep(time.Until(ends))
		eventually(t, func(ctx context.Context) error {
			err := within(ctx, leader.write)
			if isLocked(err) {
				t.Fatal(err)
			}
			return err
		})
		frozen.Thaw()
	}
}
