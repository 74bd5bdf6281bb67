package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/process"
)

// The resources that clusters most often keep in an etcd of their own, for Options.Apart.
var (
	Events = schema.GroupResource{Resource: "events"}
	Leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
)

// EtcdOptions describes an etcd cluster.
type EtcdOptions struct {
	// Members is 1 by default.
	Members int
	// ProgressNotifyInterval is how often idle watches learn the revision; etcd's default is 10 minutes.
	ProgressNotifyInterval time.Duration
	// Snapshot is a file from Etcd.Snapshot to start from.
	Snapshot string
	// AlsoListen is a further URL at which a lone member serves clients.
	AlsoListen string
	// Flags are added to every member's.
	Flags []string
}

// Etcd is an etcd cluster that serves plain HTTP and never waits for the disk.
type Etcd struct {
	Members []*Member
	// Client reaches the members without a relay.
	Client *clientv3.Client

	dir     string
	options EtcdOptions
}

// Member is one etcd server, whose addresses outlive its restarts.
type Member struct {
	// Process is the latest run: Kill, Freeze, Thaw, Pid, Usage, Log.
	*process.Process
	name, clientAddr, peerAddr string
}

// URL is where the member serves clients.
func (m *Member) URL() string { return "http://" + m.clientAddr }

// promptReconnect replaces gRPC's pause of a second or more after a restart.
var promptReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 100 * time.Millisecond},
	MinConnectTimeout: 10 * time.Second,
})

// StartEtcd runs etcd on its own, with data and logs in dir.
func StartEtcd(ctx context.Context, dir string, options EtcdOptions) (_ *Etcd, err error) {
	e := &Etcd{dir: dir, options: options}
	for i := range max(1, options.Members) {
		member := &Member{name: fmt.Sprintf("member-%d", i)}
		if err := process.FreeAddrs(&member.clientAddr, &member.peerAddr); err != nil {
			return nil, err
		}
		e.Members = append(e.Members, member)
	}
	e.Client, err = clientv3.New(clientv3.Config{Endpoints: e.URLs(), Logger: zap.NewNop(), DialOptions: []grpc.DialOption{promptReconnect}})
	if err != nil {
		return nil, err
	}
	if options.Snapshot != "" {
		err = e.Restore(ctx, options.Snapshot)
	} else {
		err = e.Start(ctx)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// URLs lists where the members serve clients.
func (e *Etcd) URLs() []string {
	var urls []string
	for _, member := range e.Members {
		urls = append(urls, member.URL())
	}
	return urls
}

func (e *Etcd) addrs() []string {
	var addrs []string
	for _, member := range e.Members {
		addrs = append(addrs, member.clientAddr)
	}
	return addrs
}

// Start runs every member that is not running, and waits for a quorum.
func (e *Etcd) Start(ctx context.Context) error {
	program, err := binaries.Path(ctx, binaries.Etcd, "")
	if err != nil {
		return err
	}
	for _, member := range e.Members {
		if member.Process != nil && member.Running() {
			continue
		}
		if member.Process, err = process.Start(filepath.Join(e.dir, member.name+".log"), nil, program, e.flags(member)...); err != nil {
			return err
		}
	}
	for _, member := range e.Members {
		err := member.Await(ctx, func(ctx context.Context) error {
			_, err := e.Revision(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Stop kills every member. Their data stays.
func (e *Etcd) Stop() {
	for _, member := range e.Members {
		if member.Process != nil {
			member.Kill()
		}
	}
}

// Freeze suspends every member. Connections stay open and silent.
func (e *Etcd) Freeze() {
	for _, member := range e.Members {
		member.Freeze()
	}
}

// Thaw undoes Freeze.
func (e *Etcd) Thaw() {
	for _, member := range e.Members {
		member.Thaw()
	}
}

// Restart is Stop and Start.
func (e *Etcd) Restart(ctx context.Context) error {
	e.Stop()
	return e.Start(ctx)
}

// Close stops etcd for good.
func (e *Etcd) Close() {
	e.Stop()
	e.Client.Close()
}

// Revision is the store's current revision.
func (e *Etcd) Revision(ctx context.Context) (int64, error) {
	response, err := e.Client.Get(ctx, "/")
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

// Compact discards all history before the current revision.
func (e *Etcd) Compact(ctx context.Context) error {
	revision, err := e.Revision(ctx)
	if err != nil {
		return err
	}
	_, err = e.Client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	return err
}

// clientOfMember is for calls that must not go to whichever member answers. The caller closes it.
func clientOfMember(url string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop()})
}

// MoveLeader hands leadership to another member.
func (e *Etcd) MoveLeader(ctx context.Context) error {
	var leader string
	var successor uint64
	for _, member := range e.Members {
		if !member.Running() {
			continue
		}
		status, err := e.Client.Status(ctx, member.URL())
		if err != nil {
			return err
		}
		if status.Leader == status.Header.MemberId {
			leader = member.URL()
		} else {
			successor = status.Header.MemberId
		}
	}
	if leader == "" || successor == 0 {
		return errors.New("moving etcd's leader needs a leader and another running member")
	}
	// Only the leader takes this call.
	client, err := clientOfMember(leader)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.MoveLeader(ctx, successor)
	return err
}

func (e *Etcd) dataDir(m *Member) string { return filepath.Join(e.dir, m.name) }

// identityFlags are those that etcd and "etcdutl snapshot restore" share.
func (e *Etcd) identityFlags(m *Member) []string {
	var peers []string
	for _, peer := range e.Members {
		peers = append(peers, peer.name+"=http://"+peer.peerAddr)
	}
	return []string{
		"--name=" + m.name,
		"--data-dir=" + e.dataDir(m),
		"--initial-cluster=" + strings.Join(peers, ","),
		"--initial-advertise-peer-urls=http://" + m.peerAddr,
	}
}

func (e *Etcd) flags(m *Member) []string {
	flags := append(e.identityFlags(m),
		"--listen-peer-urls=http://"+m.peerAddr,
		"--listen-client-urls="+strings.TrimSuffix(m.URL()+","+e.options.AlsoListen, ","),
		"--advertise-client-urls="+m.URL(),
		"--unsafe-no-fsync",
		"--log-level=error",
	)
	if len(e.Members) == 1 {
		// A lone member cannot lose an election, so it need not wait long for its first.
		flags = append(flags, "--heartbeat-interval=20", "--election-timeout=200")
	}
	if interval := e.options.ProgressNotifyInterval; interval > 0 {
		flags = append(flags, "--watch-progress-notify-interval="+interval.String())
	}
	return append(flags, e.options.Flags...)
}
