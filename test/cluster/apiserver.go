package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/process"
)

// APIServerOptions sets one apiserver apart.
type APIServerOptions struct {
	// Version is like "1.30". The default follows $K8S. Tests that name one need conda, so "make test" must not run them.
	Version string
	// Flags come last, so they override those that take one value.
	Flags []string
	// Etcd is the storage; by default the cluster's. It must not change after the first start.
	Etcd *Etcd
}

// APIServer is a kube-apiserver whose address outlives its restarts.
type APIServer struct {
	// Process is the latest run: Kill, Freeze, Thaw, Pid, Usage, Log.
	*process.Process
	Endpoint
	Name string
	// Relay carries this apiserver's traffic to etcd.
	Relay *Relay
	// SecondRelay carries that to the second etcd, if there is one.
	SecondRelay *Relay
	// Options take effect at the next Restart: set Version for an upgrade.
	Options APIServerOptions
	// Minor is 30 for Kubernetes 1.30.
	Minor int

	cluster *Cluster
	admin   *kubernetes.Clientset
}

func (c *Cluster) newAPIServer(options APIServerOptions) (*APIServer, error) {
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	// Each apiserver prefers another etcd member, or another kine.
	index, members := len(c.APIServers), c.storageAddrs(options)
	first := index % len(members)
	relay, err := startRelay(slices.Concat(members[first:], members[:first]))
	if err != nil {
		return nil, err
	}
	c.onClose(relay.close)
	s := &APIServer{
		Endpoint: Endpoint{URL: "https://" + addr, CA: c.CA.Cert},
		Name:     fmt.Sprintf("apiserver-%d", index),
		Relay:    relay,
		Options:  options,
		cluster:  c,
	}
	if c.SecondEtcd != nil {
		if s.SecondRelay, err = startRelay(c.SecondEtcd.addrs()); err != nil {
			return nil, err
		}
		c.onClose(s.SecondRelay.close)
	}
	s.admin = s.Client(Admin)
	c.APIServers = append(c.APIServers, s)
	c.onClose(func() {
		if s.Process != nil {
			s.Kill()
		}
	})
	return s, nil
}

func (c *Cluster) storageAddrs(options APIServerOptions) []string {
	if etcd := cmp.Or(options.Etcd, c.Etcd); etcd != nil {
		return etcd.addrs()
	}
	return c.Postgres.addrs()
}

// Stop shuts the apiserver down as an administrator would. Open watches would delay that by a minute; they get 3 s.
func (s *APIServer) Stop() { s.Terminate(3 * time.Second) }

// Restart kills the apiserver if it runs, starts it on the same port, and waits until it is ready.
func (s *APIServer) Restart(ctx context.Context) error {
	program, err := binaries.Path(ctx, binaries.APIServer, s.Options.Version)
	if err != nil {
		return err
	}
	if s.Minor, err = minorVersion(ctx, program); err != nil {
		return err
	}
	if s.Process != nil {
		s.Kill()
	}
	// Apiservers that fill an empty etcd together race to create the same objects, and a loser may exit.
	if err = s.run(ctx, program); errors.Is(err, process.ErrExited) {
		err = s.run(ctx, program)
	}
	return err
}

func (s *APIServer) run(ctx context.Context, program string) error {
	var env []string
	if !s.cluster.options.StockGC {
		env = []string{"GOGC=400"}
	}
	started, err := process.Start(filepath.Join(s.cluster.Dir, s.Name+".log"), env, program, s.flags()...)
	if err != nil {
		return err
	}
	s.Process = started
	return s.Await(ctx, s.ready)
}

func (s *APIServer) ready(ctx context.Context) error {
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
		if err := s.admin.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

func (s *APIServer) flags() []string {
	host, port, _ := net.SplitHostPort(s.Addr()) // FreeAddr made it.
	flags := []string{
		"--bind-address=" + host,
		"--secure-port=" + port,
		"--cert-dir=" + s.cluster.Dir,
		// A loopback address may not be advertised. Nothing dials this one, which is reserved for documentation.
		"--advertise-address=192.0.2.1",
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24",
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--kubelet-preferred-address-types=InternalIP",
		"--allow-privileged",
	}
	if s.Minor < 20 {
		flags = append(flags, "--insecure-port=0")
	}
	return slices.Concat(flags, s.storageFlags(), s.cluster.authFlags, s.cluster.options.Flags, s.Options.Flags)
}

func (s *APIServer) storageFlags() []string {
	c, addrs := s.cluster, []string{s.Relay.addr}
	if c.options.NoRelay {
		addrs = c.storageAddrs(s.Options)
	}
	flags := []string{"--etcd-servers=http://" + strings.Join(addrs, ",http://")}
	for _, resource := range c.options.Apart {
		flags = append(flags, fmt.Sprintf("--etcd-servers-overrides=%s/%s#http://%s", resource.Group, resource.Resource, s.SecondRelay.addr))
	}
	if c.KMS != nil {
		flags = append(flags, "--encryption-provider-config="+c.KMS.configFile)
	}
	return flags
}

func minorVersion(ctx context.Context, program string) (minor int, err error) {
	out, err := process.Command(ctx, program, "--version").Output()
	if err == nil {
		_, err = fmt.Sscanf(strings.TrimSpace(string(out)), "Kubernetes v1.%d", &minor)
	}
	if err != nil {
		return 0, fmt.Errorf("%s --version printed %q: %w", program, out, err)
	}
	return minor, nil
}
