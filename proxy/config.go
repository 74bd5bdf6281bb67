package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/limits"
)

// Config says what a Proxy guards and how. Only Cluster is required.
type Config struct {
	// Cluster gives the apiserver's address, how to verify it, and pawl's own credential.
	Cluster *rest.Config
	// Upstreams are the URLs of the apiservers, in order of preference. Default: Cluster's server.
	Upstreams []string

	// Listen is the address of the Kubernetes API. Port 0 takes a free one. Default: 127.0.0.1:6444.
	Listen string
	// GRPCListen and MetricsListen are the addresses of the gRPC API and of /metrics, /livez and /readyz.
	// Default: 127.0.0.1:6445 and 127.0.0.1:6446.
	GRPCListen, MetricsListen string
	// Profiling adds /debug/pprof to MetricsListen.
	Profiling bool
	// StateDir holds pawl's CA, the owner token and the ledger.
	// Default: one for each cluster under the user's state directory.
	StateDir string

	// TLSCertFile and TLSPrivateKeyFile are the serving certificate. Default: one from pawl's own CA.
	TLSCertFile, TLSPrivateKeyFile string
	// TLSSANs are further names and addresses for the certificate that pawl makes.
	TLSSANs []string
	// ClientCAFile verifies client certificates, whose users pawl then impersonates. Default: none are accepted.
	ClientCAFile string

	// Observe makes pawl change and refuse nothing, and count what it would have done.
	Observe bool
	// EnforceUsers and ObserveUsers are the exceptions to Observe.
	EnforceUsers, ObserveUsers []string
	// Linearizable makes every read a first read.
	Linearizable bool
	// AuthorizationTTL is how long an access review's verdict lasts. Default: 5s.
	AuthorizationTTL time.Duration
	// ProbeInterval is how long a quiet resource that a second watch covers may go without a probe for lag, from 5s to 80s.
	// Default: 80s.
	ProbeInterval time.Duration

	// Cache is "auto", "none", or the resources to cache, named as kubectl takes them. Default: auto.
	Cache []string
	// CacheMemory bounds the cache, in bytes. Default: a quarter of GOMEMLIMIT, or 512 MiB without one.
	CacheMemory int64
	// MaxStaleness is how long the cache counts as fresh after a proof. Default: 5s.
	MaxStaleness time.Duration
	// AuditLogPath is a file that records the reads which no apiserver saw. Default: none.
	AuditLogPath string
	// EtcdEndpoints turns on the witness, which proves the cache fresh by watching the cluster's etcd.
	EtcdEndpoints []string
	// EtcdCAFile, EtcdCertFile, EtcdKeyFile and EtcdPrefix are as kube-apiserver takes them.
	EtcdCAFile, EtcdCertFile, EtcdKeyFile, EtcdPrefix string

	// OnRollback says what an incident does, as "[GROUP=]fence" or "[GROUP=]resync". Default: fence.
	OnRollback []string
	// Heartbeat is a Lease, as NAMESPACE/NAME, that pawl writes every second to notice any restore; or a ConfigMap, as
	// configmaps/NAMESPACE/NAME. Default: none.
	Heartbeat string
	// Ledger is an etcd, other than the cluster's, through which replicas share incidents, as
	// etcd://HOST:PORT[,HOST:PORT...][/PREFIX][?cafile=FILE&certfile=FILE&keyfile=FILE]. Default: each replica has its own.
	Ledger string
	// RescueSecrets lets the Secrets that a rollback lost be saved in StateDir, unencrypted, like other lost objects.
	RescueSecrets bool
	// AnyLedger takes the first ledger in StateDir that no other pawl holds, so that several can run at once.
	AnyLedger bool
	// OneProcess says that all callers are one process, as behind a sidecar. Default: each pod or address is one.
	OneProcess bool
	// Child says that all callers are one process, which starts after this proxy and ends with it.
	Child bool

	// LeaderLeases are leader-election Leases, each as NAMESPACE/NAME, or "*" for all. A holder whose term has ended may not
	// write, and a standby takes over only once its watches are current. Default: none, and pawl only counts.
	LeaderLeases []string
	// EventsFirst are users, or "*" for all, whose writes are answered only after their own watches were sent the event.
	// Default: none, and pawl only counts.
	EventsFirst []string

	// DrainPeriod is the time over which open watches are ended at shutdown. Default: 5s.
	DrainPeriod time.Duration

	// Log receives pawl's log. Default: slog.Default().
	Log *slog.Logger
}

// complete returns c with its defaults filled in.
func (c Config) complete() (Config, error) {
	switch {
	case c.Cluster == nil:
		return c, errors.New("no cluster is configured; set Config.Cluster")
	case c.AuthorizationTTL < 0 || c.DrainPeriod < 0:
		return c, fmt.Errorf("the authorization TTL (%s) and the drain period (%s) cannot be negative", c.AuthorizationTTL, c.DrainPeriod)
	case c.ProbeInterval != 0 && (c.ProbeInterval < feed.ProbeInterval || c.ProbeInterval > feed.MaxRest):
		return c, fmt.Errorf("--probe-interval is %s; give %s to %.0fs", c.ProbeInterval, feed.ProbeInterval, feed.MaxRest.Seconds())
	case c.CacheMemory < 0:
		return c, fmt.Errorf("--cache-memory cannot be negative (%d); use --cache=none for no cache", c.CacheMemory)
	case c.MaxStaleness < 0:
		return c, fmt.Errorf("--max-staleness cannot be negative (%s); use --reads=linearizable for no staleness", c.MaxStaleness)
	case len(c.EtcdEndpoints) == 0 && c.EtcdCAFile+c.EtcdCertFile+c.EtcdKeyFile != "":
		return c, errors.New("certificates for etcd are given, but not its address; add --etcd-endpoints")
	}
	if len(c.Upstreams) == 0 {
		c.Upstreams = []string{c.Cluster.Host}
	}
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:6444")
	c.GRPCListen = cmp.Or(c.GRPCListen, "127.0.0.1:6445")
	c.MetricsListen = cmp.Or(c.MetricsListen, "127.0.0.1:6446")
	c.AuthorizationTTL = cmp.Or(c.AuthorizationTTL, 5*time.Second)
	c.ProbeInterval = cmp.Or(c.ProbeInterval, feed.MaxRest)
	c.CacheMemory = cmp.Or(c.CacheMemory, limits.DefaultCache(limits.MemoryLimit()))
	c.MaxStaleness = cmp.Or(c.MaxStaleness, 5*time.Second)
	c.DrainPeriod = cmp.Or(c.DrainPeriod, 5*time.Second)
	c.Log = cmp.Or(c.Log, slog.Default())
	return c, nil
}
