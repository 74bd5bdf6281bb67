package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// A kind is what a controller is made with.
type kind string

const (
	clientGo          kind = "client-go"
	controllerRuntime kind = "controller-runtime"
	python            kind = "python"
	controllerManager kind = "kube-controller-manager"
)

// A controller is one program under test. Its objects are in the namespace of its name.
type controller struct {
	name string
	kind kind
	// source is its address. kube-controller-manager cannot choose one, so it alone has 127.0.0.1.
	source string
	// inPod gives it a token that is bound to a pod. Otherwise pawl has only its address to go by.
	inPod bool
	// late is how much later its parents are listed again than their children.
	late        time.Duration
	impersonate bool

	*supervisor
}

func newControllers(withPython bool) []*controller {
	all := []*controller{
		{name: "client-go", kind: clientGo, source: "127.0.0.2", inPod: true},
		// Later than the 15 s that pawl adds, so that only counting its watches can save it.
		{name: "late", kind: clientGo, source: "127.0.0.3", late: 20 * time.Second},
		{name: "impersonating", kind: clientGo, source: "127.0.0.4", inPod: true, late: 5 * time.Second, impersonate: true},
		{name: "controller-runtime", kind: controllerRuntime, source: "127.0.0.5", inPod: true, late: 5 * time.Second},
		{name: "controller-manager", kind: controllerManager},
	}
	if withPython {
		all = append(all, &controller{name: "python", kind: python, source: "127.0.0.6", inPod: true, late: 5 * time.Second})
	}
	return all
}

func (c *controller) elected() bool {
	return c.kind == controllerRuntime || c.kind == controllerManager
}

// start runs a controller through pawl.
func (d *drill) start(ctx context.Context, c *controller) error {
	credential, err := d.credential(ctx, c)
	if err != nil {
		return err
	}
	kubeconfig := filepath.Join(d.cluster.Dir, c.name+".kubeconfig")
	if err := d.pawl.WriteKubeconfig(kubeconfig, credential); err != nil {
		return err
	}
	command, err := d.command(ctx, c, kubeconfig)
	if err != nil {
		return err
	}
	c.supervisor, err = supervise(func() (*process.Process, error) {
		return process.Start(filepath.Join(d.cluster.Dir, c.name+".log"), []string{"KUBECONFIG=" + kubeconfig}, command[0], command[1:]...)
	}, func(ctx context.Context, count int) {
		if c.inPod {
			d.reportRestarts(ctx, c, count)
		}
	})
	return err
}

func (d *drill) command(ctx context.Context, c *controller, kubeconfig string) ([]string, error) {
	switch c.kind {
	case controllerManager:
		program, err := binaries.Path(ctx, binaries.ControllerManager, "")
		return []string{program, "--kubeconfig=" + kubeconfig, "--use-service-account-credentials", "--secure-port=0", "--v=2"}, err
	case python:
		root, err := binaries.ModuleRoot(ctx)
		script := filepath.Join(root, "test", "drill", "volumes", "volumes.py")
		return []string{d.python, script, "--namespace=" + c.name, "--source=" + c.source, fmt.Sprint("--late=", c.late.Seconds())}, err
	default:
		program, err := binaries.Build(ctx, "./test/drill/volumes")
		command := []string{program, "-framework=" + string(c.kind), "-namespace=" + c.name, "-source=" + c.source, "-late=" + c.late.String(), "-v=2"}
		if c.impersonate {
			command = append(command, "-write-as="+tenant.User)
		}
		return command, err
	}
}

// tenant is the user who is impersonated.
var tenant = cluster.User(0)

// credential makes a user for one controller, with the rights that it needs.
func (d *drill) credential(ctx context.Context, c *controller) (account cluster.Credential, err error) {
	switch {
	case c.kind == controllerManager:
		return cluster.ControllerManager, nil
	case c.inPod:
		account, err = d.cluster.Pod(ctx, c.name, operatorPod)
	default:
		account, err = d.cluster.ServiceAccount(ctx, c.name, operatorPod)
	}
	grant := func(to cluster.Credential, namespace string, rules ...rbacv1.PolicyRule) {
		_, failed := d.cluster.Grant(ctx, to, namespace, rules...)
		err = errors.Join(err, failed)
	}
	writer := account
	if c.impersonate {
		writer = tenant
		grant(account, "", cluster.Rule("impersonate", "", "users"))
	}
	grant(account, c.name, cluster.Rule("get,list,watch", group, databases.Resource), cluster.Rule("get,list,watch", "", claims.Resource),
		cluster.Rule("get,create,update", "coordination.k8s.io", "leases"), cluster.Rule("create,patch", "", "events"))
	grant(writer, c.name, cluster.Rule("patch", group, pools.Resource), cluster.Rule("create,delete", "", claims.Resource))
	return account, err
}

const operatorPod = "operator"

// reportRestarts writes a pod's restartCount, as soon as an apiserver takes it.
func (d *drill) reportRestarts(ctx context.Context, c *controller, count int) {
	status := fmt.Appendf(nil, `{"status": {"containerStatuses": [{"name": %q, "restartCount": %d}]}}`, operatorPod, count)
	for sleep(ctx, time.Second) == nil {
		_, err := d.direct().Resource(pods).Namespace(c.name).Patch(ctx, operatorPod, types.MergePatchType, status, metav1.PatchOptions{}, "status")
		if err == nil {
			return
		}
	}
}
