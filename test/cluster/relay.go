package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Relay passes gRPC calls from one apiserver to etcd, and can keep messages back. It has one fault at a time, and never
// loses or reorders a message: Heal delivers what it kept.
type Relay struct {
	addr   string
	server *grpc.Server
	etcd   *grpc.ClientConn
	// poller is set while the fault is Trail.
	poller atomic.Pointer[poller]

	mu      sync.Mutex
	fault   fault
	changed chan struct{} // Closed and replaced when the fault changes.
}

// fault says how long after its arrival a message may pass.
type fault func(message) time.Duration

const never = 24 * time.Hour

const (
	rangeMethod = "/etcdserverpb.KV/Range"
	txnMethod   = "/etcdserverpb.KV/Txn"
	watchMethod = "/etcdserverpb.Watch/Watch"
)

type message struct {
	// A message with no known fields keeps all its bytes as unknown ones, so it can carry any other.
	body    *emptypb.Empty
	arrived time.Time
	// watchRequest is set in the replies of a watch stream: the stream's first request, which names its key.
	watchRequest []byte
}

// Hold stops the apiserver's watch caches where they are, while its reads and writes still reach etcd. With keys, such
// as "/registry/configmaps", it stops only the caches that watch them.
func (r *Relay) Hold(keys ...string) {
	r.set(func(m message) time.Duration {
		watches := func(key string) bool { return bytes.Contains(m.watchRequest, []byte(key)) }
		if m.watchRequest != nil && (len(keys) == 0 || slices.ContainsFunc(keys, watches)) {
			return never
		}
		return 0
	})
}

// Delay makes the apiserver's watch caches trail etcd by lag.
func (r *Relay) Delay(lag time.Duration) {
	r.set(func(m message) time.Duration {
		if m.watchRequest != nil {
			return lag
		}
		return 0
	})
}

// Partition cuts the apiserver off from etcd: nothing passes either way, and nothing is refused.
func (r *Relay) Partition() { r.set(func(message) time.Duration { return never }) }

// Heal ends the fault.
func (r *Relay) Heal() { r.set(healthy) }

func healthy(message) time.Duration { return 0 }

func (r *Relay) set(f fault) { r.setWith(f, nil) }

func (r *Relay) setWith(f fault, p *poller) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.poller.Swap(p); old != nil {
		old.stop()
	}
	r.fault = f
	close(r.changed)
	r.changed = make(chan struct{})
}

// admit waits until the fault lets a message pass.
func (r *Relay) admit(ctx context.Context, m message) error {
	for {
		r.mu.Lock()
		wait, changed := r.fault(m)-time.Since(m.arrived), r.changed
		r.mu.Unlock()
		if wait <= 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// startRelay connects to the first of the members that answers.
func startRelay(members []string) (*Relay, error) {
	var state resolver.State
	for _, addr := range members {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr})
	}
	names := manual.NewBuilderWithScheme("members")
	names.InitialState(state)
	etcd, err := grpc.NewClient("members:///etcd", grpc.WithResolvers(names), promptReconnect, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, etcd.Close())
	}
	r := &Relay{addr: listener.Addr().String(), etcd: etcd, fault: healthy, changed: make(chan struct{})}
	r.server = grpc.NewServer(grpc.UnknownServiceHandler(r.relay), grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}))
	go r.server.Serve(listener) //nolint:errcheck // It ends with close.
	return r, nil
}

func (r *Relay) close() {
	r.server.Stop()
	r.Heal()
	r.etcd.Close()
}

// relay handles one call, of any method.
func (r *Relay) relay(_ any, apiserver grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(apiserver)
	headers, _ := metadata.FromIncomingContext(apiserver.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(apiserver.Context(), headers))
	defer cancel()
	etcd, err := r.etcd.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	c := &call{relay: r, apiserver: apiserver, etcd: etcd, method: method}
	go c.passRequests(ctx)
	return c.passReplies(ctx)
}

type call struct {
	relay        *Relay
	apiserver    grpc.ServerStream
	etcd         grpc.ClientStream
	method       string
	watchRequest atomic.Value // []byte
}

// passRequests reports no errors: whichever side failed, passReplies finds out.
func (c *call) passRequests(ctx context.Context) {
	for first := true; ; first = false {
		request := new(emptypb.Empty)
		if err := c.apiserver.RecvMsg(request); err != nil {
			_ = c.etcd.CloseSend()
			return
		}
		if first && c.method == watchMethod {
			c.watchRequest.Store([]byte(request.ProtoReflect().GetUnknown()))
		}
		if c.relay.admit(ctx, message{arrived: time.Now()}) != nil || c.etcd.SendMsg(request) != nil {
			return
		}
	}
}

func (c *call) passReplies(ctx context.Context) error {
	// Reading ahead stamps each reply when it arrives, so that a delay is a latency and does not add up.
	readAhead := 1
	if c.method == watchMethod {
		readAhead = 4096
	}
	replies := make(chan message, readAhead)
	var end error
	go func() {
		defer close(replies)
		end = c.readReplies(ctx, replies)
	}()
	for reply := range replies {
		if err := c.relay.admit(ctx, reply); err != nil {
			return err
		}
		body, err := c.relay.trail(ctx, c.method, reply)
		if err != nil {
			return err
		}
		if err := c.apiserver.SendMsg(body); err != nil {
			return err
		}
	}
	if errors.Is(end, io.EOF) {
		return nil
	}
	return end
}

func (c *call) readReplies(ctx context.Context, replies chan<- message) error {
	for {
		body := new(emptypb.Empty)
		if err := c.etcd.RecvMsg(body); err != nil {
			return err
		}
		watchRequest, _ := c.watchRequest.Load().([]byte)
		select {
		case replies <- message{body: body, arrived: time.Now(), watchRequest: watchRequest}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
