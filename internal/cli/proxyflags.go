package cli

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/proxy"
)

const stateDirUsage = "`directory` of pawl's CA, owner token and ledger (default: one for each cluster under the user's state directory)"

// proxyFlags are the flags of "pawl serve" and "pawl run".
type proxyFlags struct {
	cluster         clusterFlags
	log             logFlags
	config          proxy.Config
	mode, reads     string
	writeKubeconfig string
	// writePodKubeconfig is a flag of "serve" alone.
	writePodKubeconfig string
	// state is set if the state directory is a default one.
	state statedir.Choice
}

// proxyDefaults are where "pawl serve" and "pawl run" differ.
type proxyDefaults struct {
	listen, grpcListen, metricsListen string
	logLevel                          string
}

func (f *proxyFlags) addFlags(cmd *cobra.Command, defaults proxyDefaults) {
	flags, c := cmd.Flags(), &f.config
	flags.SortFlags = false

	f.cluster.addFlags(cmd)
	flags.StringSliceVar(&c.Upstreams, "upstream", nil, "`URL` of an apiserver; repeatable (default: the kubeconfig's server)")
	flags.StringVar(&c.Listen, "listen", defaults.listen, "`address` of the Kubernetes API")
	flags.StringVar(&c.GRPCListen, "grpc-listen", defaults.grpcListen, "`address` of the gRPC API and its health service")
	flags.StringVar(&c.MetricsListen, "metrics-listen", defaults.metricsListen, "`address` of /metrics, /livez and /readyz")
	flags.StringVar(&c.StateDir, "state-dir", "", stateDirUsage)
	flags.StringVar(&f.writeKubeconfig, "write-kubeconfig", "", "`file` to get pawl's address, CA and owner token once pawl serves")

	flags.StringVar(&c.TLSCertFile, "tls-cert-file", "", "serving certificate `file` (default: one signed by pawl's own CA)")
	flags.StringVar(&c.TLSPrivateKeyFile, "tls-private-key-file", "", "key `file` of --tls-cert-file")
	flags.StringSliceVar(&c.TLSSANs, "tls-san", nil, "further DNS `name` or IP address for pawl's own certificate; repeatable")
	flags.StringVar(&c.ClientCAFile, "client-ca-file", "", "`file` of the CAs whose client certificates pawl accepts and impersonates")

	addChoice(cmd, &f.mode, "mode", "", "keep the guarantees, or only count what that would take", modeEnforce, modeObserve)
	flags.StringSliceVar(&c.EnforceUsers, "enforce-user", nil, "`user` to enforce for whatever the mode; repeatable")
	flags.StringSliceVar(&c.ObserveUsers, "observe-user", nil, "`user` to observe whatever the mode; repeatable")
	addChoice(cmd, &f.reads, "reads", "", "linearizable makes every read a first read", "session", "linearizable")
	addDuration(cmd, &c.AuthorizationTTL, "authorization-ttl", 5*time.Second, "how long an access review's verdict lasts")
	addDuration(cmd, &c.ProbeInterval, "probe-interval", 80*time.Second, "longest time between probes of a quiet resource for lag; 5s finds any within 10s, and costs more requests")
	addDuration(cmd, &c.DrainPeriod, "drain-period", 5*time.Second, "time over which open watches end at shutdown")

	f.addGuardFlags(cmd)
	f.addCacheFlags(cmd)

	f.log.addFlags(cmd, defaults.logLevel)
	flags.BoolVar(&c.Profiling, "profiling", false, "serve /debug/pprof on --metrics-listen")
}

// newProxy binds a proxy's listeners. The caller must run it.
func (f *proxyFlags) newProxy(cmd *cobra.Command) (*proxy.Proxy, error) {
	c := &f.config
	c.Log = f.log.install(cmd.ErrOrStderr())
	c.Observe = f.mode == modeObserve
	c.Linearizable = f.reads == "linearizable"
	var err error
	if c.Cluster, err = f.cluster.restConfig(); err != nil {
		return nil, err
	}
	if c.StateDir == "" {
		if f.state, err = statedir.Claim(c.Cluster, askUID(cmd.Context(), c.Cluster)); err != nil {
			return nil, err
		}
		c.StateDir = f.state.Path
	}
	for flag, path := range map[string]string{"--write-kubeconfig": f.writeKubeconfig, "--write-pod-kubeconfig": f.writePodKubeconfig} {
		if err := checkReplaceable(flag, path, f.cluster.rules().GetLoadingPrecedence()); err != nil {
			return nil, err
		}
	}
	return proxy.New(*c)
}

// ownerKubeconfig is p's kubeconfig with the namespace of the user's own, so that commands mean what they did without pawl.
func (f *proxyFlags) ownerKubeconfig(p *proxy.Proxy) (*clientcmdapi.Config, error) {
	namespace, err := f.cluster.namespace()
	if err != nil {
		return nil, err
	}
	config := p.Kubeconfig()
	config.Contexts[config.CurrentContext].Namespace = namespace
	return config, nil
}

// addUsersContexts lets a command name the context that it named without pawl. Others stay unknown to it, since they would
// lead round pawl or to the wrong cluster.
func (f *proxyFlags) addUsersContexts(kubeconfig []byte) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	namespaces, err := f.cluster.sameContexts()
	if err != nil {
		return nil, err
	}
	own := config.Contexts[config.CurrentContext]
	for name, namespace := range namespaces {
		if config.Contexts[name] == nil {
			config.Contexts[name] = &clientcmdapi.Context{Cluster: own.Cluster, AuthInfo: own.AuthInfo, Namespace: namespace}
		}
	}
	return clientcmd.Write(*config)
}
