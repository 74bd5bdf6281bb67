package cluster

import (
	"context"
	"os"
	"path/filepath"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/process"
)

// StartControllerManager runs kube-controller-manager against an endpoint until the cluster closes. It does not wait for
// the controllers. Flags override the defaults; "--controllers=deployment,replicaset" makes it start much sooner.
func (c *Cluster) StartControllerManager(ctx context.Context, against Endpoint, flags ...string) (*process.Process, error) {
	program, err := binaries.Path(ctx, binaries.ControllerManager, c.APIServers[0].Options.Version)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.Dir, "controller-manager-")
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := against.WriteKubeconfig(kubeconfig, Admin); err != nil {
		return nil, err
	}
	defaults := []string{"--kubeconfig=" + kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"}
	if c.APIServers[0].Minor < 22 {
		defaults = append(defaults, "--port=0")
	}
	manager, err := process.Start(filepath.Join(dir, "controller-manager.log"), nil, program, append(defaults, flags...)...)
	if err != nil {
		return nil, err
	}
	c.onClose(manager.Kill)
	return manager, nil
}

// Kubectl is the path of kubectl.
func Kubectl(ctx context.Context) (string, error) { return binaries.Path(ctx, binaries.Kubectl, "") }
