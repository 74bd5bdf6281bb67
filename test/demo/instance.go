package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// A route is how a controller reaches the cluster.
type route struct {
	endpoint cluster.Endpoint
	as       cluster.Credential
	// wrapper, if any, is the "pawl run" that starts it.
	wrapper []string
}

// underPawlRun is the route of a controller that has a pawl of its own.
func (s *stage) underPawlRun(server *cluster.APIServer, flags ...string) (route, error) {
	state, err := os.MkdirTemp(s.cluster.Dir, "pawl-")
	return route{server.Endpoint, cluster.Admin, slices.Concat([]string{s.pawl, "run", "--state-dir=" + state}, flags, []string{"--"})}, err
}

// An instance is one copy of a controller, which can be started again.
type instance struct {
	// Process is the latest run, or its wrapper.
	*process.Process
	name    string
	dir     string
	command []string
	wrapped bool
}

// newInstance prepares a command to run under another name, by which the audit log knows it.
func (s *stage) newInstance(name string, r route, command []string) (*instance, error) {
	dir, err := os.MkdirTemp(s.cluster.Dir, name+"-")
	if err != nil {
		return nil, err
	}
	link := filepath.Join(dir, name)
	// kube-controller-manager ignores the variable that "pawl run" sets.
	shell := []string{"sh", "-c", `exec "$0" --kubeconfig="$KUBECONFIG" "$@"`, link}
	i := &instance{name: name, dir: dir, command: slices.Concat(r.wrapper, shell, command[1:]), wrapped: r.wrapper != nil}
	return i, errors.Join(os.Symlink(command[0], link), r.endpoint.WriteKubeconfig(filepath.Join(dir, "kubeconfig"), r.as))
}

func (i *instance) start(env ...string) (err error) {
	env = append(env, "KUBECONFIG="+filepath.Join(i.dir, "kubeconfig"))
	i.Process, err = process.Start(filepath.Join(i.dir, "log"), env, i.command[0], i.command[1:]...)
	return err
}

// freeze suspends the controller, and leaves its pawl running.
func (i *instance) freeze() {
	if i.signalGroup(syscall.SIGSTOP); i.wrapped {
		i.Thaw()
	}
}

func (i *instance) thaw() { i.signalGroup(syscall.SIGCONT) }

func (i *instance) stop() {
	if i.Process != nil {
		i.thaw()
		i.Terminate(30 * time.Second)
	}
}

func (i *instance) signalGroup(signal syscall.Signal) {
	if i.Running() {
		_ = syscall.Kill(-i.Pid(), signal) // One's own children can only fail by having ended.
	}
}
