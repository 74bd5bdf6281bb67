package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/bubble"
)

var (
	allPods  = Scope{Resource: pods.WithVersion("v1")}
	onePod   = Scope{Resource: allPods.Resource, Namespace: "n", Name: "a"}
	allNodes = Scope{Resource: allPods.Resource.GroupVersion().WithResource("nodes")}
)

// listFor takes a turn for a while, and returns how long it waited.
func listFor(ctx context.Context, limit *ListLimit, user string, scope Scope, takes time.Duration) (time.Duration, error) {
	began := time.Now()
	release, err := limit.Acquire(ctx, user, scope)
	if err != nil {
		return 0, err
	}
	defer release()
	defer time.Sleep(takes)
	return time.Since(began), nil
}

func TestNoCrowdOfListsDelaysAnotherUser(t *testing.T) {
	const takes = 100 * time.Millisecond
	for name, test := range map[string]struct {
		users int
		scope func(i int) Scope
		most  time.Duration
	}{
		"of one resource":  {1, func(int) Scope { return allPods }, 0},
		"of one pod each":  {1, func(int) Scope { return onePod }, 0},
		"of several users": {5, func(int) Scope { return allPods }, takes},
		"of many resources": {1, func(i int) Scope {
			return Scope{Resource: allPods.Resource.GroupVersion().WithResource(fmt.Sprint("r", i%50))}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				limit := NewListLimit(8, 64, fromEtcd)
				var crowd sync.WaitGroup
				for i := range 4500 {
					crowd.Go(func() {
						if _, err := listFor(t.Context(), limit, fmt.Sprint(i%test.users), test.scope(i), takes); err != nil {
							t.Error(err)
						}
					})
				}
				time.Sleep(takes * 5 / 2)
				if !limit.Waits("0", test.scope(0)) || limit.Waits("other", test.scope(0)) {
					t.Error("Waits does not tell the crowd's user from the other")
				}
				if waited, err := listFor(t.Context(), limit, "other", test.scope(0), takes); err != nil || waited > test.most {
					t.Errorf("the other user waited %s, with error %v", waited, err)
				}
				if crowd.Wait(); len(limit.queues)+len(limit.all.users)+limit.all.taken != 0 {
					t.Errorf("%d queues, %d users and %d turns are left", len(limit.queues), len(limit.all.users), limit.all.taken)
				}
			})
		})
	}
}

func TestAStuckResourceKeepsToItsCapAndHoldsUpNoOther(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		limit := NewListLimit(4, 64, fromEtcd)
		var stuck sync.WaitGroup
		defer stuck.Wait()
		for i := range 5 { // The cap, and its spare.
			stuck.Go(func() { _, _ = listFor(t.Context(), limit, fmt.Sprint(i), allPods, time.Hour) })
		}
		time.Sleep(time.Second)
		briefly, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := listFor(briefly, limit, "other", allPods, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a list beyond the cap got %v", err)
		}
		if _, err := listFor(t.Context(), limit, "other", allPods, 0); !apierrors.IsTooManyRequests(err) {
			t.Errorf("a patient one got %v", err)
		}
		if waited, err := listFor(t.Context(), limit, "0", allNodes, 0); err != nil || waited > 0 {
			t.Errorf("a list of nodes waited %s, with error %v", waited, err)
		}
	})
}

func TestStuckTrialsHoldUpOnlyTheSameUsersTrialsOfTheSameResource(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		limit := NewListLimit(4, 64, fromEtcd)
		try := func(user string, scope Scope) error {
			_, err := limit.AcquireTrial(t.Context(), user, scope.Resource.GroupResource())
			return err
		}
		for range maxLookups {
			if err := try("crowd", allPods); err != nil {
				t.Fatal(err)
			}
		}
		if err := try("crowd", allPods); !apierrors.IsTooManyRequests(err) {
			t.Errorf("a trial beyond the cap got %v", err)
		}
		_, scanning := listFor(t.Context(), limit, "crowd", allPods, 0)
		_, lookingUp := listFor(t.Context(), limit, "crowd", onePod, 0)
		if err := errors.Join(try("other", allPods), try("crowd", allNodes), scanning, lookingUp); err != nil {
			t.Error(err)
		}
	})
}

func fromEtcd(schema.GroupResource) bool { return false }

func TestOnlyListsThatScanEtcdAreHeldToTheSmallCaps(t *testing.T) {
	const lists, tick = 256, 100 * time.Millisecond
	resource := func(i int) schema.GroupVersionResource { return schema.GroupVersionResource{Resource: fmt.Sprint(i)} }
	for name, test := range map[string]struct {
		scope           func(i int) Scope
		etcd, fromCache time.Duration
	}{
		"namespaces": {func(i int) Scope { return Scope{Namespace: fmt.Sprint(i)} }, 32 * tick, 2 * tick},
		"resources":  {func(i int) Scope { return Scope{Resource: resource(i)} }, 4 * tick, tick},
		"selectors":  {func(int) Scope { return Scope{} }, 32 * tick, 32 * tick},
	} {
		for fromCache, want := range map[bool]time.Duration{false: test.etcd, true: test.fromCache} {
			bubble.Test(t, func(t *testing.T) {
				limit, began := NewListLimit(8, 64, func(schema.GroupResource) bool { return fromCache }), time.Now()
				var crowd errgroup.Group
				for i := range lists {
					crowd.Go(func() error {
						_, err := listFor(t.Context(), limit, "user", test.scope(i), tick)
						return err
					})
				}
				if err := crowd.Wait(); err != nil || time.Since(began) != want {
					t.Errorf("%s, from the cache: %t: took %s, want %s; %v", name, fromCache, time.Since(began), want, err)
				}
			})
		}
	}
}
