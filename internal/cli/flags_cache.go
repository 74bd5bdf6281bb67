package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
)

func (f *proxyFlags) addCacheFlags(cmd *cobra.Command) {
	flags, c := cmd.Flags(), &f.config
	flags.StringSliceVar(&c.Cache, "cache", []string{"auto"}, "`resources` to cache, as kubectl names them; auto adds whatever is read repeatedly; or none")
	flags.Var((*byteSize)(&c.CacheMemory), "cache-memory", "the most that the cache may hold (default: a quarter of GOMEMLIMIT, or 512Mi without one)")
	addDuration(cmd, &c.MaxStaleness, "max-staleness", 5*time.Second, "how long after a proof the cache may answer reads that accept older state")
	flags.StringVar(&c.AuditLogPath, "audit-log-path", "", "`file` that records the reads which no apiserver saw; - is standard output")

	flags.StringSliceVar(&c.EtcdEndpoints, "etcd-endpoints", nil, "`URLs` of the cluster's etcd, which pawl then reads to prove the cache fresh")
	flags.StringVar(&c.EtcdCAFile, "etcd-cafile", "", "`file` of the CA that verifies --etcd-endpoints")
	flags.StringVar(&c.EtcdCertFile, "etcd-certfile", "", "client certificate `file` for --etcd-endpoints")
	flags.StringVar(&c.EtcdKeyFile, "etcd-keyfile", "", "key `file` of --etcd-certfile")
	flags.StringVar(&c.EtcdPrefix, "etcd-prefix", "/registry", "`prefix` of the apiservers' keys in --etcd-endpoints")
}

// byteSize is a flag that takes a Kubernetes quantity.
type byteSize int64

func (s *byteSize) Set(text string) error {
	// The least size also catches 512m, which is half a byte, and a forgotten unit.
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.CmpInt64(64<<10) < 0 || quantity.CmpInt64(1<<60) > 0 {
		return errors.New("give a size of at least 64Ki, such as 512Mi or 2Gi")
	}
	*s = byteSize(quantity.Value())
	return nil
}

func (s *byteSize) String() string {
	return resource.NewQuantity(int64(*s), resource.BinarySI).String()
}

func (s *byteSize) Type() string { return "size" }
