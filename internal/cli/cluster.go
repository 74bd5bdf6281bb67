package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth-providers that kubectl has.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/internal/telemetry"
)

const maxContextsNamed = 8

// clusterFlags choose a cluster and a credential.
type clusterFlags struct {
	kubeconfig string
	context    string
}

func (f *clusterFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` of the cluster (default: $KUBECONFIG, in-cluster, ~/.kube/config)")
	cmd.Flags().StringVar(&f.context, "context", "", "`name` of the kubeconfig's context (default: its current one)")
	// This fails only for a flag that is missing or already has a function.
	_ = cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		raw, _ := f.loader().RawConfig()
		return contextNames(raw), cobra.ShellCompDirectiveNoFileComp
	})
}

// loader reads kubeconfigs as kubectl does, and falls back on the pod's service account.
func (f *clusterFlags) loader() clientcmd.ClientConfig {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.rules(), &clientcmd.ConfigOverrides{CurrentContext: f.context})
}

func (f *clusterFlags) rules() *clientcmd.ClientConfigLoadingRules {
	if f.inCluster() {
		return &clientcmd.ClientConfigLoadingRules{}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	rules.MigrationRules = nil // They would write to the user's files.
	rules.WarnIfAllMissing = false
	return rules
}

// inCluster reports whether the service account goes before ~/.kube/config, as it does for a controller.
func (f *clusterFlags) inCluster() bool {
	if f.kubeconfig != "" || f.context != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return false
	}
	_, err := rest.InClusterConfig()
	return err == nil
}

// restConfig loads the chosen cluster and credential.
func (f *clusterFlags) restConfig() (*rest.Config, error) {
	loader := f.loader()
	raw, err := loader.RawConfig()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("kubeconfig %s does not exist; name another with --kubeconfig", f.files())
	case err != nil:
		return nil, fmt.Errorf("%w; fix the file, or name another with --kubeconfig", err)
	}
	if err := f.checkContext(raw); err != nil {
		return nil, err
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("found no cluster in %s; set KUBECONFIG or pass --kubeconfig", f.files())
	}
	if err == nil {
		// Certificates are otherwise first parsed by a request, whose error would not name the kubeconfig.
		_, err = rest.TLSConfigFor(config)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use kubeconfig %s: %w; fix it, or name another with --kubeconfig", f.files(), err)
	}
	config.UserAgent = "pawl/" + telemetry.Version()
	return config, nil
}

// namespace is the context's or the pod's namespace, or else "default".
func (f *clusterFlags) namespace() (string, error) {
	namespace, _, err := f.loader().Namespace()
	return namespace, err
}

// sameContexts returns the namespaces, by name, of the contexts that have the chosen one's cluster and user.
func (f *clusterFlags) sameContexts() (map[string]string, error) {
	raw, err := f.loader().RawConfig()
	namespaces, chosen := map[string]string{}, raw.Contexts[cmp.Or(f.context, raw.CurrentContext)]
	for name, c := range raw.Contexts {
		if chosen != nil && c.Cluster == chosen.Cluster && c.AuthInfo == chosen.AuthInfo {
			namespaces[name] = c.Namespace
		}
	}
	return namespaces, err
}

func (f *clusterFlags) checkContext(raw clientcmdapi.Config) error {
	name := cmp.Or(f.context, raw.CurrentContext)
	names := contextNames(raw)
	if len(names) > maxContextsNamed {
		names = append(names[:maxContextsNamed], "...")
	}
	switch {
	case raw.Contexts[name] != nil:
		return f.checkReferences(raw, name)
	case len(names) == 0 && name == "":
		return nil
	case len(names) == 0:
		return fmt.Errorf("there is no context %q, nor any other, in %s; set KUBECONFIG or pass --kubeconfig", name, f.files())
	case name == "":
		return fmt.Errorf("kubeconfig %s has no current context; pass --context with one of: %s", f.files(), strings.Join(names, ", "))
	}
	return fmt.Errorf("kubeconfig %s has no context %q; pass --context with one of: %s", f.files(), name, strings.Join(names, ", "))
}

// checkReferences catches what client-go would take for an empty kubeconfig or an anonymous user.
func (f *clusterFlags) checkReferences(raw clientcmdapi.Config, name string) error {
	const lacks = "context %q needs the %s %q, which kubeconfig %s lacks; add it, or pass another --context"
	switch context := raw.Contexts[name]; {
	case raw.Clusters[context.Cluster] == nil:
		return fmt.Errorf(lacks, name, "cluster", context.Cluster, f.files())
	case context.AuthInfo != "" && raw.AuthInfos[context.AuthInfo] == nil:
		return fmt.Errorf(lacks, name, "user", context.AuthInfo, f.files())
	}
	return nil
}

func (f *clusterFlags) files() string {
	return strings.Join(f.rules().GetLoadingPrecedence(), string(os.PathListSeparator))
}

func contextNames(raw clientcmdapi.Config) []string { return slices.Sorted(maps.Keys(raw.Contexts)) }
