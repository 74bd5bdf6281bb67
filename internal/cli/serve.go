package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/proxy"
)

const defaultListen = "127.0.0.1:6444"

func newServeCommand() *cobra.Command {
	var flags proxyFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long:  "Run the proxy until SIGTERM or SIGINT, then drain. A second signal ends it at once.",
		Example: `  pawl serve --write-kubeconfig pawl.kubeconfig
  pawl serve --upstream https://10.0.0.1:6443 --upstream https://10.0.0.2:6443 --mode observe`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return flags.serve(ctx, cmd, func(ctx context.Context, _ []byte) error {
				<-ctx.Done()
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&flags.writePodKubeconfig, "write-pod-kubeconfig", "",
		"`file` to get pawl's address and CA, with the service account and the namespace of pawl's pod")
	flags.addFlags(cmd, proxyDefaults{
		listen: defaultListen, grpcListen: "127.0.0.1:6445", metricsListen: "127.0.0.1:6446", logLevel: "info",
	})
	return cmd
}

// untilSignal ends at the first SIGINT or SIGTERM, and lets the second kill the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// serve runs a proxy for as long as work takes. work gets the owner's kubeconfig, and a context that ends with the proxy.
func (f *proxyFlags) serve(ctx context.Context, cmd *cobra.Command, work func(ctx context.Context, kubeconfig []byte) error) error {
	p, err := f.newProxy(cmd)
	if err != nil {
		return err
	}
	podErr := f.publishPodKubeconfig(p) // Only Run frees what p holds.
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() {
		defer stop()
		stopped <- p.Run(ctx)
	}()
	var storing sync.WaitGroup
	storing.Go(func() { f.state.Settle(ctx, f.config.Log, askUID(ctx, f.config.Cluster)) })
	kubeconfig, err := f.publishKubeconfig(p)
	if statedir.Full(err) {
		storing.Go(func() {
			statedir.KeepTrying(ctx, f.config.Log, f.writeKubeconfig, func() error { return writePrivate(f.writeKubeconfig, kubeconfig) })
		})
		err = nil
	}
	if err = cmp.Or(err, podErr); err == nil {
		err = work(ctx, kubeconfig)
	}
	stop()
	storing.Wait()
	if failure := <-stopped; failure != nil {
		return failure
	}
	return err
}

func (f *proxyFlags) publishKubeconfig(p *proxy.Proxy) ([]byte, error) {
	config, err := f.ownerKubeconfig(p)
	if err != nil {
		return nil, err
	}
	data, err := clientcmd.Write(*config)
	if err != nil || f.writeKubeconfig == "" {
		return data, err
	}
	if err := writePrivate(f.writeKubeconfig, data); err != nil {
		return data, fmt.Errorf("cannot write %s: %w; name a writable file with --write-kubeconfig", f.writeKubeconfig, err)
	}
	return data, nil
}

// writePrivate writes a file that only its owner may read. It follows a link, and does not replace a pipe or a device.
func writePrivate(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o600)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return statedir.WriteFile(path, data)
}

// checkReplaceable refuses a flag's file if writing it would destroy the user's own credentials.
func checkReplaceable(flag, path string, inputs []string) error {
	target, err := os.Stat(path)
	if err != nil || !target.Mode().IsRegular() {
		return nil
	}
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && os.SameFile(info, target) {
			return errors.New(flag + " names " + path + ", which pawl reads its own cluster from; name another file")
		}
	}
	if existing, err := clientcmd.LoadFromFile(path); err == nil {
		for name := range existing.Clusters {
			if name != kubeconfigName {
				return fmt.Errorf("%s would replace %s, which holds the cluster %q; name another file, or delete it", flag, path, name)
			}
		}
	}
	return nil
}
