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

// Progress says that, up to Revision, the last writes to a collection were Writes at LastWrite.
// LastWrite is 0 if there has been none since the state that the Watch began with.
type Progress struct {
	Revision, LastWrite consistency.Revision
	Writes              int
}

// A Watch follows the writes to one collection. Once it has failed, it stays failed.
type Watch struct {
	kv     clientv3.KV
	stream etcdserverpb.Watch_WatchClient
	cancel context.CancelFunc
	prefix string
	from   consistency.Revision
	moved  chan struct{}
	done   chan struct{}

	mu    sync.Mutex
	known Progress
	err   error
}

func newWatch(kv clientv3.KV, stream etcdserverpb.Watch_WatchClient, cancel context.CancelFunc, prefix string, from consistency.Revision) *Watch {
	w := &Watch{
		kv: kv, stream: stream, cancel: cancel, prefix: prefix, from: from, known: Progress{Revision: from},
		moved: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go func() {
		defer close(w.done)
		for w.record(stream.Recv()) {
			select {
			case w.moved <- struct{}{}:
			default:
			}
		}
	}()
	return w
}

// Close stops the watch.
func (w *Watch) Close() {
	w.cancel()
	<-w.done
}

// record reports whether the watch goes on.
func (w *Watch) record(response *etcdserverpb.WatchResponse, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err != nil:
		w.err = fmt.Errorf("lost etcd: %w", err)
		return false
	case response.Canceled || response.CompactRevision != 0:
		w.err = fmt.Errorf("etcd ended the watch (compacted at %d) %s", response.CompactRevision, response.CancelReason)
		return false
	case !response.Created && len(response.Events) == 0:
		w.known.Revision = max(w.known.Revision, consistency.Revision(response.Header.Revision))
	}
	// One response holds all the events of a revision.
	for _, event := range response.Events {
		switch revision := consistency.Revision(event.Kv.ModRevision); {
		case revision <= w.from:
		case revision == w.known.LastWrite:
			w.known.Writes++
		default:
			w.known = Progress{Revision: revision, LastWrite: revision, Writes: 1}
		}
	}
	return true
}

func (w *Watch) state() (Progress, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known, w.err
}

// Progress covers every write that was committed before the call. Calls must not overlap.
func (w *Watch) Progress(ctx context.Context) (Progress, error) {
	before, err := w.state()
	if err != nil {
		return Progress{}, err
	}
	// No object has the prefix itself as its key, so this linearizable read costs etcd nothing.
	read, err := w.kv.Get(ctx, w.prefix, clientv3.WithCountOnly())
	if err != nil {
		return Progress{}, fmt.Errorf("reading etcd's revision: %w", err)
	}
	revision := consistency.Revision(read.Header.Revision)
	if revision < before.Revision {
		return Progress{}, fmt.Errorf("etcd went back from revision %d to %d", before.Revision, revision)
	}
	return w.reach(ctx, revision)
}

func (w *Watch) reach(ctx context.Context, revision consistency.Revision) (Progress, error) {
	ask := time.NewTimer(0)
	defer ask.Stop()
	for {
		if known, err := w.state(); err != nil || known.Revision >= revision {
			return known, err
		}
		select {
		case <-ask.C:
			// If sending fails, so does receiving, which gives the cause.
			_ = w.stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{
				ProgressRequest: &etcdserverpb.WatchProgressRequest{},
			}})
			ask.Reset(askAgain)
		case <-w.moved:
		case <-w.done:
		case <-ctx.Done():
			return Progress{}, fmt.Errorf("waiting for etcd to reach revision %d: %w", revision, ctx.Err())
		}
	}
}
