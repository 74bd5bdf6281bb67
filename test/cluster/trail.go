package cluster

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// Trail makes the apiserver's quorum lists lack what others wrote in the last interval or less, while its gets are right.
// Nothing is lost. It needs an apiserver that answers such lists from its watch cache, as from Kubernetes 1.31.
//
// It stands for one of several kines on a database. A kine learns of the others' writes by polling each second. Its
// watches wait for that, and a read that finds no key has the revision of its last poll or write. An apiserver asks for
// the present revision with just such a read. A real kine also polls after a read that finds a key, so it trails less.
func (r *Relay) Trail(interval time.Duration) {
	ctx, stop := context.WithCancel(context.Background())
	p := &poller{stop: stop, stopped: ctx.Done(), changed: make(chan struct{})}
	r.setWith(healthy, p)
	go p.run(ctx, etcdserverpb.NewKVClient(r.etcd), interval)
}

// A poller knows how far storage had come at its last poll or write.
type poller struct {
	stop    context.CancelFunc
	stopped <-chan struct{}

	mu      sync.Mutex
	known   int64
	polled  time.Time     // When the last answered poll was sent.
	changed chan struct{} // Closed and replaced when either changes.
}

func (p *poller) run(ctx context.Context, etcd etcdserverpb.KVClient, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		p.poll(ctx, etcd)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (p *poller) poll(ctx context.Context, etcd etcdserverpb.KVClient) {
	before, _, _ := p.state()
	sent := time.Now()
	answer, err := etcd.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("/")})
	if err != nil {
		return
	}
	p.change(func() {
		// Only a restore may lower it, and not a write that overtook this poll.
		if revision := answer.GetHeader().GetRevision(); revision > p.known || revision < before {
			p.known = revision
		}
		p.polled = sent
	})
}

func (p *poller) state() (known int64, polled time.Time, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.known, p.polled, p.changed
}

func (p *poller) change(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
	close(p.changed)
	p.changed = make(chan struct{})
}

// await waits for the first poll, and then until a revision that etcd showed at some time is known. A later poll ends the
// wait in any case, since a restore may have taken that revision back. It returns the known revision, or 0 once stopped.
func (p *poller) await(ctx context.Context, revision int64, shown time.Time) int64 {
	for {
		known, polled, changed := p.state()
		if !polled.IsZero() && (known >= revision || polled.After(shown)) {
			return known
		}
		select {
		case <-changed:
		case <-p.stopped:
			return 0
		case <-ctx.Done():
			return 0
		}
	}
}

// lower makes a header show no more than is known, but at least floor.
func (p *poller) lower(ctx context.Context, header *etcdserverpb.ResponseHeader, floor int64) {
	if known := p.await(ctx, 0, time.Time{}); known > 0 && header != nil {
		header.Revision = min(header.Revision, max(known, floor))
	}
}

// trail returns a reply of etcd's as, and when, the apiserver is to get it.
func (r *Relay) trail(ctx context.Context, method string, reply message) (proto.Message, error) {
	p, raw := r.poller.Load(), reply.body.ProtoReflect().GetUnknown()
	switch {
	case p == nil:
	case method == watchMethod:
		return p.trailWatch(ctx, reply)
	case method == rangeMethod:
		read := new(etcdserverpb.RangeResponse)
		err := proto.Unmarshal(raw, read)
		if read.GetCount() == 0 {
			p.lower(ctx, read.GetHeader(), 0)
		}
		return read, err
	case method == txnMethod:
		write := new(etcdserverpb.TxnResponse)
		err := proto.Unmarshal(raw, write)
		p.change(func() { p.known = max(p.known, write.GetHeader().GetRevision()) })
		return write, err
	}
	return reply.body, nil
}

func (p *poller) trailWatch(ctx context.Context, reply message) (proto.Message, error) {
	request, watched := new(etcdserverpb.WatchRequest), new(etcdserverpb.WatchResponse)
	if err := proto.Unmarshal(reply.watchRequest, request); err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(reply.body.ProtoReflect().GetUnknown(), watched); err != nil {
		return nil, err
	}
	switch {
	case len(watched.GetEvents()) > 0:
		p.await(ctx, watched.GetHeader().GetRevision(), reply.arrived)
	case !watched.GetCreated() && !watched.GetCanceled():
		// It reports progress, which must not take a watch cache back behind the list that filled it.
		p.lower(ctx, watched.GetHeader(), request.GetCreateRequest().GetStartRevision()-1)
	}
	return watched, nil
}
