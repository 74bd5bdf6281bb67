package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// restartingReaders are processes of one user that start, read the subject a few times, and exit.
type restartingReaders struct {
	pawl  cluster.Endpoint
	user  cluster.Credential
	forms []readForm

	committed atomic.Int64 // The last step written.
	shown     atomic.Int64 // A step that the user has read.
	reads     atomic.Int64
}

func (r *restartingReaders) run(ctx context.Context, random *rand.Rand) error {
	for ctx.Err() == nil {
		if err := r.oneProcess(ctx, random); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (r *restartingReaders) oneProcess(ctx context.Context, random *rand.Rand) error {
	// A partitioned apiserver never answers, so a read that pawl leaves there is an error too.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	connection := rawClient{url: r.pawl.URL, client: r.pawl.HTTPClient(r.user, cluster.HTTP2)}
	defer connection.close()
	atLeast := r.committed.Load()
	for range 5 {
		request := rawRequest{
			path:   r.forms[random.IntN(len(r.forms))].path,
			accept: []string{acceptJSON, acceptProtobuf}[random.IntN(2)],
		}
		atLeast = max(atLeast, r.shown.Load())
		got, err := readStep(ctx, connection, request)
		if err != nil {
			return err
		}
		if int64(got) < atLeast {
			return fmt.Errorf("%s as %s gave step %d, want at least %d", request.path, request.accept, got, atLeast)
		}
		atLeast = int64(got)
		r.shown.Store(atLeast)
		r.reads.Add(1)
	}
	return nil
}

func TestGuaranteeReadsWhileApiserversFailInTurn(t *testing.T) {
	const readers = 24
	readsPerFault := int64(300)
	if binaries.RaceDetector() {
		readsPerFault = 125
	}
	c := borrowCluster(t)
	eachTopology(t, c, func(t *testing.T, upstreams []cluster.Endpoint) {
		s := newSubject(t, c, 0)
		forms := s.readForms(c.APIServers[0].Minor)
		r := &restartingReaders{user: newUser(t, c, cluster.Rule("get,list,watch", "", "configmaps")), pawl: startPawl(t, upstreams).Endpoint}
		for _, name := range slices.Sorted(maps.Keys(forms)) {
			r.forms = append(r.forms, forms[name])
		}

		ctx, stop := context.WithCancel(t.Context())
		group, ctx := errgroup.WithContext(ctx)
		for seed := range uint64(readers) {
			group.Go(func() error { return r.run(ctx, rand.New(rand.NewPCG(seed, 0))) })
		}
		defer func() {
			stop()
			must(t, group.Wait())
			t.Logf("%d reads during %d writes", r.reads.Load(), r.committed.Load())
		}()

		cached := s.path + "?resourceVersion=0"
		for _, inject := range []func(*cluster.Relay){func(relay *cluster.Relay) { relay.Hold() }, (*cluster.Relay).Partition} {
			for i, faulty := range c.APIServers {
				direct, writer := connect(t, faulty.Endpoint, cluster.Admin), connect(t, c.APIServers[1-i].Endpoint, cluster.Admin)
				awaitStep(t, direct, cached, int(r.committed.Load()))
				before := int(r.committed.Load())
				inject(faulty.Relay)
				t.Cleanup(faulty.Relay.Heal)
				for goal := r.reads.Load() + readsPerFault; r.reads.Load() < goal; time.Sleep(20 * time.Millisecond) {
					if ctx.Err() != nil {
						return
					}
					writer.succeed(t, stepPatch(s.path, int(r.committed.Load())+1))
					r.committed.Add(1)
				}
				if got, err := readStep(t.Context(), direct, rawRequest{path: cached}); got != before {
					t.Fatalf("%s gave step %d (%v), want the stale %d", faulty.Name, got, err, before)
				}
				faulty.Relay.Heal()
				awaitStep(t, direct, cached, int(r.committed.Load()))
			}
		}
	})
}
