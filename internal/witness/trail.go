package witness

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-proxy/pawl/consistency"
)

// askAgain is how soon a progress request is repeated. etcd drops them while a watch catches up.
const askAgain = 20 * time.Millisecond

// Testimony says that, up to Revision, the last writes to a collection were Writes at LastWrite.
// LastWrite is 0 if there has been none since the state that the Trail began with.
type Testimony struct {
	Revision, LastWrite consistency.Revision
	Writes              int
}

// A Trail follows the writes to one collection. Once it has failed, it stays failed.
type Trail struct {
	kv     clientv3.KV
	stream etcdserverpb.Watch_WatchClient
	cancel context.CancelFunc
	prefix string
	from   consistency.Revision
	moved  chan struct{}
	done   chan struct{}

	mu    sync.Mutex
	known Testimony
	err   error
}

func newTrail(kv clientv3.KV, stream etcdserverpb.Watch_WatchClient, cancel context.CancelFunc, prefix string, from consistency.Revision) *Trail {
	t := &Trail{
		kv: kv, stream: stream, cancel: cancel, prefix: prefix, from: from, known: Testimony{Revision: from},
		moved: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go func() {
		defer close(t.done)
		for t.record(stream.Recv()) {
			select {
			case t.moved <- struct{}{}:
			default:
			}
		}
	}()
	return t
}

// Close stops the trail.
func (t *Trail) Close() {
	t.cancel()
	<-t.done
}

// record reports whether the trail goes on.
func (t *Trail) record(response *etcdserverpb.WatchResponse, err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err != nil:
		t.err = fmt.Errorf("lost etcd: %w", err)
		return false
	case response.Canceled || response.CompactRevision != 0:
		t.err = fmt.Errorf("etcd ended the watch (compacted at %d) %s", response.CompactRevision, response.CancelReason)
		return false
	case !response.Created && len(response.Events) == 0:
		t.known.Revision = max(t.known.Revision, consistency.Revision(response.Header.Revision))
	}
	// One response holds all the events of a revision.
	for _, event := range response.Events {
		switch revision := consistency.Revision(event.Kv.ModRevision); {
		case revision <= t.from:
		case revision == t.known.LastWrite:
			t.known.Writes++
		default:
			t.known = Testimony{Revision: revision, LastWrite: revision, Writes: 1}
		}
	}
	return true
}

func (t *Trail) state() (Testimony, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.known, t.err
}

// Testify covers every write that was committed before the call. Calls must not overlap.
func (t *Trail) Testify(ctx context.Context) (Testimony, error) {
	before, err := t.state()
	if err != nil {
		return Testimony{}, err
	}
	// No object has the prefix itself as its key, so this linearizable read costs etcd nothing.
	read, err := t.kv.Get(ctx, t.prefix, clientv3.WithCountOnly())
	if err != nil {
		return Testimony{}, fmt.Errorf("reading etcd's revision: %w", err)
	}
	revision := consistency.Revision(read.Header.Revision)
	if revision < before.Revision {
		return Testimony{}, fmt.Errorf("etcd went back from revision %d to %d", before.Revision, revision)
	}
	return t.reach(ctx, revision)
}

func (t *Trail) reach(ctx context.Context, revision consistency.Revision) (Testimony, error) {
	ask := time.NewTimer(0)
	defer ask.Stop()
	for {
		if known, err := t.state(); err != nil || known.Revision >= revision {
			return known, err
		}
		select {
		case <-ask.C:
			// If sending fails, so does receiving, which gives the cause.
			_ = t.stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{
				ProgressRequest: &etcdserverpb.WatchProgressRequest{},
			}})
			ask.Reset(askAgain)
		case <-t.moved:
		case <-t.done:
		case <-ctx.Done():
			return Testimony{}, fmt.Errorf("waiting for etcd to reach revision %d: %w", revision, ctx.Err())
		}
	}
}
