package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// The case of controller-runtime#3092: a leader renews its Lease through a list storm and a rolling restart.
func TestRollingRestartLosesNoWriteAndNoLeader(t *testing.T) {
	c := borrowCluster(t)
	s := newSubject(t, c, 64<<10)
	replicas := pawltest.NewReplicas(t, c, 2, "--drain-period=1s")
	// On a real network a request is often on its way when a replica closes the connection.
	replicas.Service.Slow(50 * time.Millisecond)
	user := newUser(t, c, allRights)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	// A request that is under way at the end finishes, so that every failure is one of pawl's.
	repeat := func(what string, protocol cluster.Protocol, r rawRequest, done *atomic.Int64) {
		client := connectBy(t, protocol, replicas.Service.Endpoint, user)
		clients.Go(func() {
			for ctx.Err() == nil {
				if err := complete(t.Context(), client, r); err != nil {
					t.Errorf("%s over %s: %v", what, protocol, err)
					return
				}
				done.Add(1)
			}
		})
	}
	var writes, lists atomic.Int64
	written := newNamespace(t, c)
	for _, protocol := range []cluster.Protocol{cluster.HTTP1, cluster.HTTP2} {
		for range 4 {
			repeat("a create", protocol, post(configMapsIn(written), `{"metadata": {"generateName": "write-"}}`), &writes)
			repeat("a list", protocol, rawRequest{path: s.collection + "?resourceVersion=0"}, &lists)
		}
	}
	lock := &countingLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: s.namespace, Name: "leader"},
		Client:     replicas.Service.Client(user).CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: "operator"},
	}}
	clients.Go(func() { lead(ctx, t, lock) })

	lock.awaitRenewal(t)
	replicas.Roll(t)
	lock.awaitRenewal(t)
	stop()
	clients.Wait()

	stored, err := c.APIServers[0].Client(cluster.Admin).CoreV1().ConfigMaps(written).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if int64(len(stored.Items)) != writes.Load() || lock.failures.Load() > 0 {
		t.Errorf("%d creates made %d objects, and %d renewals failed", writes.Load(), len(stored.Items), lock.failures.Load())
	}
	t.Logf("%d creates, %d lists and %d renewals", writes.Load(), lists.Load(), lock.renewals.Load())
}

func complete(ctx context.Context, client rawClient, r rawRequest) error {
	response, err := client.open(ctx, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

// lead holds a Lease with controller-runtime's default times until ctx ends.
func lead(ctx context.Context, t *testing.T, lock resourcelock.Interface) {
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {
			if ctx.Err() == nil {
				t.Error("the leader lost its Lease")
			}
		}},
	})
}

type countingLock struct {
	resourcelock.Interface
	renewals, failures atomic.Int64
}

func (l *countingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.Interface.Update(ctx, record)
	if err == nil {
		l.renewals.Add(1)
	} else if !errors.Is(err, context.Canceled) {
		l.failures.Add(1)
	}
	return err
}

func (l *countingLock) awaitRenewal(t *testing.T) {
	t.Helper()
	before := l.renewals.Load()
	eventually(t, func(context.Context) error {
		if l.renewals.Load() == before {
			return errors.New("the Lease is not renewed")
		}
		return nil
	})
}
