package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/process"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	registry = "/registry/"
	// markKey belongs to no resource. Once a write of it has come back, so has everything before.
	markKey = registry + "robustness-mark"
)

// A chronicle records one era straight from etcd, where no fault of an apiserver or of pawl can reach it.
type chronicle struct {
	etcd     *clientv3.Client
	recorder *recorder
	position atomic.Int64
	stop     context.CancelFunc
	stopped  chan struct{}
	// lostAfter is the era's LostAfter.
	lostAfter int64

	// Until stopped is closed, these belong to follow.
	era    history.Era
	latest map[string]history.Change // by key
	err    error
}

func startChronicle(ctx context.Context, etcd *clientv3.Client, recorder *recorder) (*chronicle, error) {
	c := &chronicle{etcd: etcd, recorder: recorder, stopped: make(chan struct{}), latest: map[string]history.Change{}}
	base, err := etcd.Get(ctx, registry, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("reading etcd: %w", err)
	}
	slices.SortFunc(base.Kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	for _, kv := range base.Kvs {
		c.add(kv, false)
	}
	c.era.Base = base.Header.Revision
	c.position.Store(c.era.Base)
	// It outlives the restore that starts it.
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.follow(etcd.Watch(ctx, registry, clientv3.WithPrefix(), clientv3.WithRev(c.era.Base+1)))
	return c, nil
}

func (c *chronicle) follow(watch clientv3.WatchChan) {
	defer close(c.stopped)
	for response := range watch {
		if response.CompactRevision != 0 {
			c.err = errors.Join(c.err, response.Err())
		}
		for _, event := range response.Events {
			c.add(event.Kv, event.Type == clientv3.EventTypeDelete)
			c.position.Store(event.Kv.ModRevision)
		}
	}
}

func (c *chronicle) add(kv *mvccpb.KeyValue, deleted bool) {
	key := string(kv.Key)
	if key == leaseKey {
		c.addLease(kv)
	}
	i := slices.IndexFunc(resources, func(r resource) bool { return strings.HasPrefix(key, r.etcdPrefix()) })
	if i < 0 {
		return
	}
	change := c.latest[key]
	if !deleted {
		var object metav1.PartialObjectMetadata
		c.err = errors.Join(c.err, decode(kv.Value, &object))
		change = history.Change{Resource: resources[i].name, Object: objectOf(&object), UID: string(object.UID)}
	}
	change.Revision, change.Deleted, change.Seen = kv.ModRevision, deleted, c.recorder.now()
	c.latest[key] = change
	c.era.Changes = append(c.era.Changes, change)
}

// addLease needs no case for a deletion, since no client makes one.
func (c *chronicle) addLease(kv *mvccpb.KeyValue) {
	var lease coordinationv1.Lease
	c.err = errors.Join(c.err, decode(kv.Value, &lease))
	c.era.Leases = append(c.era.Leases, history.LeaseChange{
		Revision: kv.ModRevision, Holder: holderOf(&lease), Write: objectOf(&lease).Write, Seen: c.recorder.now(),
	})
}

// compact discards the history that has been recorded.
func (c *chronicle) compact(ctx context.Context) error {
	if err := c.catchUp(ctx); err != nil {
		return err
	}
	_, err := c.etcd.Compact(ctx, c.position.Load(), clientv3.WithCompactPhysical())
	return err
}

// markLoss notes that a snapshot has been taken, so that whatever is committed from now on will be lost.
func (c *chronicle) markLoss(ctx context.Context) error {
	err := c.catchUp(ctx)
	c.lostAfter = c.position.Load()
	return err
}

func (c *chronicle) catchUp(ctx context.Context) error {
	var mark int64
	return process.Poll(ctx, func(ctx context.Context) error {
		if mark == 0 {
			put, err := c.etcd.Put(ctx, markKey, "")
			if err != nil {
				return err
			}
			mark = put.Header.Revision
		}
		if at := c.position.Load(); at < mark {
			return fmt.Errorf("the watch of etcd is at revision %d of %d", at, mark)
		}
		return nil
	})
}

// end records the era, which began at the given time, with everything committed until now.
func (c *chronicle) end(ctx context.Context, began history.Time) error {
	ended := c.recorder.now()
	err := c.catchUp(ctx)
	c.stop()
	<-c.stopped
	c.era.Began, c.era.Ended, c.era.Last, c.era.LostAfter = began, ended, c.position.Load(), c.lostAfter
	c.recorder.record(func(h *history.History) { h.Eras = append(h.Eras, c.era) })
	return errors.Join(err, c.err)
}

// revisionsOf returns the revisions of a resource's objects, sorted, and the revision at which they were read.
func revisionsOf(ctx context.Context, etcd *clientv3.Client, r resource) (revisions []int64, at int64, err error) {
	stored, err := etcd.Get(ctx, r.etcdPrefix(), clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, 0, err
	}
	for _, kv := range stored.Kvs {
		revisions = append(revisions, kv.ModRevision)
	}
	slices.Sort(revisions)
	return revisions, stored.Header.Revision, nil
}
