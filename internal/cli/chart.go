package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pawl-proxy/pawl/internal/certificates"
)

const chartRetryInterval = time.Second

type chartFlags struct {
	cluster           clusterFlags
	secret, configMap string
	names, namespaces []string
	issue             bool
	timeout           time.Duration
}

// newChartCommand is the Job of the Helm chart, and no command for people.
func newChartCommand() *cobra.Command {
	var f chartFlags
	cmd := &cobra.Command{
		Use:    "chart-certificates",
		Short:  "Provide the Helm chart's certificate, and give its CA to the clients' namespaces",
		Hidden: true,
		Args:   argCount(0, 0),
		RunE:   func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.cluster.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.secret, "secret", "", "`name` of the certificate's Secret, in pawl's own namespace")
	flags.BoolVar(&f.issue, "issue", false, "make a certificate if the Secret has none")
	flags.StringSliceVar(&f.names, "tls-san", nil, "DNS `name` of the certificate; repeatable, and clients use the first")
	flags.StringVar(&f.configMap, "configmap", "", "`name` of the ConfigMaps that get the CA")
	flags.StringSliceVar(&f.namespaces, "publish-to", nil, "`namespace` of a ConfigMap; repeatable")
	addDuration(cmd, &f.timeout, "timeout", 5*time.Minute, "how long to wait for the Secret, the ConfigMaps and the rights to them")
	return cmd
}

func (f *chartFlags) run(cmd *cobra.Command) error {
	if f.secret == "" || f.configMap == "" || len(f.names) == 0 {
		return usageErrorf("--secret, --configmap and --tls-san are all needed")
	}
	config, err := f.cluster.restConfig()
	if err != nil {
		return err
	}
	config.QPS = -1 // It sends one request at a time.
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	namespace, err := f.cluster.namespace()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	for reported := ""; ; {
		err := f.provide(ctx, client, types.NamespacedName{Namespace: namespace, Name: f.secret})
		if err == nil {
			notef(cmd, "the CA is in the ConfigMap %s of %v", f.configMap, f.namespaces)
			return nil
		}
		if err.Error() != reported {
			reported = err.Error()
			notef(cmd, "waiting: %s", reported)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up after %s: %w", f.timeout, err)
		case <-time.After(chartRetryInterval):
		}
	}
}

func (f *chartFlags) provide(ctx context.Context, client corev1client.CoreV1Interface, secret types.NamespacedName) error {
	if f.issue {
		if err := certificates.Issue(ctx, client, secret, f.names); err != nil {
			return err
		}
	}
	ca, err := certificates.Trust(ctx, client, secret, f.names[0])
	if err != nil {
		return err
	}
	// One namespace that refuses must not keep the CA from the others.
	for _, namespace := range f.namespaces {
		err = errors.Join(err, certificates.Publish(ctx, client, types.NamespacedName{Namespace: namespace, Name: f.configMap}, ca))
	}
	return err
}
