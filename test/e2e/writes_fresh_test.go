package e2e

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// The stories take turns on one cluster, since each stalls its watch caches or its apiservers.
func TestWritesUnderLag(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	for _, story := range []struct {
		name string
		play func(*testing.T, *cluster.Cluster)
	}{
		{"fresh leader", freshLeaderStory},
		{"quiet watches", quietStandbyStory},
		{"events first", eventsFirstStory},
		{"a stalled watch", stalledEventsStory},
		{"a late event moves the feed", lateEventStory},
		{"the report", reportStory},
		{"a frozen apiserver", frozenRenewalStory},
	} {
		t.Run(story.name, func(t *testing.T) {
			defer func() { must(t, c.Heal(t.Context())) }()
			story.play(t, c)
		})
	}
}

// A handOver is an election whose standby has an informer of ConfigMaps.
type handOver struct {
	election
	stored   shelf
	informer *follower
}

func newHandOver(t *testing.T, c *cluster.Cluster, p *guarded, namespace string) handOver {
	t.Helper()
	h := handOver{election: newElection(t, c, p, namespace), stored: configMapShelf(c.APIServers[1].Endpoint, namespace)}
	h.stored.create(t, "older", "newer")
	must(t, h.first.lead(t.Context(), longLease))
	h.informer = shelf{ResourceInterface: p.Dynamic(h.second.as).Resource(rollbackConfigMaps).Namespace(namespace)}.follow(t)
	return h
}

// fresh reports whether the standby's informer has what storage has, or gets it from its connection at once.
func (h handOver) fresh(t *testing.T) bool {
	t.Helper()
	want, err := h.stored.contents(t.Context(), "")
	must(t, err)
	return soon(func() bool { return maps.Equal(h.informer.contents(), want) })
}

// takeOver tries until the standby leads, as an elector does.
func (h handOver) takeOver(t *testing.T, seconds int32) {
	t.Helper()
	eventually(t, func(ctx context.Context) error { return h.second.lead(ctx, seconds) })
}

func freshLeaderStory(t *testing.T, c *cluster.Cluster) {
	lastWrites := map[string]func(*testing.T, handOver){
		"create": func(t *testing.T, h handOver) { must(t, h.first.write(t.Context())) },
		"update": func(t *testing.T, h handOver) { h.stored.update(t, "older") },
		"delete": func(t *testing.T, h handOver) { h.stored.remove(t, "older") },
	}
	unnamed, endless := newNamespace(t, c), newNamespace(t, c)
	namespaces, flags := map[string]string{}, []string{"--leader-lease=" + endless + "/leader"}
	for name := range lastWrites {
		namespaces[name] = newNamespace(t, c)
		flags = append(flags, "--leader-lease="+namespaces[name]+"/leader")
	}
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1], Flags: flags})
	unguarded, late, guarded := newHandOver(t, c, p, unnamed), newHandOver(t, c, p, endless), map[string]handOver{}
	for name, namespace := range namespaces {
		guarded[name] = newHandOver(t, c, p, namespace)
	}

	c.APIServers[0].Relay.Hold("/registry/configmaps")
	for name, h := range guarded {
		lastWrites[name](t, h)
		must(t, h.first.release(t.Context()))
	}
	for _, h := range []handOver{unguarded, late} {
		must(t, errors.Join(h.first.write(t.Context()), h.first.release(t.Context())))
	}
	if must(t, unguarded.second.lead(t.Context(), longLease)); unguarded.fresh(t) {
		t.Error("the standby's watch does not lag")
	}
	lateLed := inBackground(t, func(ctx context.Context) (err error) {
		for err = late.second.lead(ctx, shortLease); apierrors.IsConflict(err); {
			err = late.second.lead(ctx, shortLease)
		}
		return err
	})
	concurrently(t, guarded, func(t *testing.T, h handOver) {
		if err := h.second.lead(t.Context(), longLease); !apierrors.IsConflict(err) {
			t.Fatalf("a standby whose watch lags got %v, want 409", err)
		}
		h.p.awaitCount(t, h.second.as, func(c *pawlv1.WriteCounts) uint64 { return c.GetStaleAcquisitions().GetPrevented() })
	})
	must(t, <-lateLed)
	p.awaitCount(t, late.second.as, func(c *pawlv1.WriteCounts) uint64 { return c.GetStaleAcquisitions().GetMissed() })
	p.awaitCount(t, unguarded.second.as, func(c *pawlv1.WriteCounts) uint64 { return c.GetStaleAcquisitions().GetObserved() })
	// Renewals never wait.
	must(t, late.second.lead(t.Context(), longLease))

	c.APIServers[0].Relay.Delay(time.Second)
	concurrently(t, guarded, func(t *testing.T, h handOver) {
		h.stored.update(t, "newer")
		if h.takeOver(t, longLease); !h.fresh(t) {
			t.Errorf("the standby leads with %v", h.informer.contents())
		}
	})
}

// A watch that has had no event for long is far below storage's revision, and below what storage still has, yet current.
func quietStandbyStory(t *testing.T, c *cluster.Cluster) {
	concurrently(t, map[string]string{"cached": "--cache=configmaps", "relayed": "--cache=none"}, func(t *testing.T, cache string) {
		p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--leader-lease=*", cache}})
		h := newHandOver(t, c, p, newNamespace(t, c))
		for _, compact := range []bool{false, true} {
			configMapShelf(c.APIServers[0].Endpoint, newNamespace(t, c)).create(t, "elsewhere")
			if must(t, h.first.release(t.Context())); compact {
				_ = c.Etcd.Compact(t.Context()) // The other case may have got there first.
			}
			h.takeOver(t, longLease)
		}
		if missed := p.session(t, h.second.as).GetWrites().GetStaleAcquisitions().GetMissed(); missed > 0 {
			t.Errorf("%d acquisitions were let through for want of a better", missed)
		}
	})
}

// soon gives an informer the time to take from its connection what has been sent. That is far less than any lag here.
func soon(done func() bool) bool {
	for deadline := time.Now().Add(300 * time.Millisecond); time.Now().Before(deadline) && !done(); {
		time.Sleep(time.Millisecond)
	}
	return done()
}
