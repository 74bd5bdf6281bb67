//go:build clients && linux

package deploy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/pawl-proxy/pawl/test/process"
)

type container struct {
	spec   *corev1.Container
	pod    *pod
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func (c *container) run(t *testing.T, root string, user int, env []string, program string, args []string) {
	t.Helper()
	c.log, c.exited = root+".log", make(chan struct{})
	log := need(os.Create(c.log))(t)
	defer log.Close()
	c.cmd = &exec.Cmd{Path: program, Args: append([]string{program}, args...), Env: env, Dir: "/", Stdout: log, Stderr: log}
	c.cmd.SysProcAttr = confine(root, user)
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // The parent-death signal follows the thread.
		defer close(c.exited)
		err := c.cmd.Start()
		if started <- err; err == nil {
			_ = c.cmd.Wait() // ProcessState has the result.
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("%v; this needs a static program (CGO_ENABLED=0, no -race), and root or user namespaces", err)
	}
	t.Cleanup(func() {
		c.stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s of %s ends with:\n%s", c.spec.Name, c.pod.Name, process.Tail(c.log, 15))
		}
	})
}

func confine(root string, user int) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Chroot: root, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: uint32(user), Gid: uint32(user)}
		return attr
	}
	// Here the user owns every file, so file modes go untested.
	attr.Cloneflags = syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getegid(), Size: 1}}
	return attr
}

func (c *container) stop(signal syscall.Signal) {
	_ = c.cmd.Process.Signal(signal) // It may have ended.
	<-c.exited
}

// output waits for the container to succeed.
func (c *container) output(t *testing.T) string {
	t.Helper()
	if <-c.exited; !c.cmd.ProcessState.Success() {
		t.Fatalf("%s: %s", c.spec.Name, c.cmd.ProcessState)
	}
	return string(need(os.ReadFile(c.log))(t))
}

// awaitProbes waits until each of the container's probes passes.
func (c *container) awaitProbes(t *testing.T) {
	t.Helper()
	for _, probe := range []*corev1.Probe{c.spec.StartupProbe, c.spec.LivenessProbe, c.spec.ReadinessProbe} {
		eventually(t, func(ctx context.Context) error {
			select {
			case <-c.exited:
				t.Fatalf("%s: %s", c.spec.Name, c.cmd.ProcessState)
			default:
			}
			return c.probe(ctx, t, probe)
		})
	}
}

func (c *container) probe(ctx context.Context, t *testing.T, probe *corev1.Probe) error {
	t.Helper()
	switch {
	case probe == nil:
		return nil
	case probe.GRPC != nil:
		return probeGRPC(ctx, c.pod.addrs[probe.GRPC.Port], *probe.GRPC.Service)
	case probe.HTTPGet != nil:
		_, err := get(ctx, c.addr(t, probe.HTTPGet.Port.StrVal), probe.HTTPGet.Path)
		return err
	}
	return fmt.Errorf("%s is neither a gRPC nor an HTTP probe", probe)
}

// addr is where a named port listens.
func (c *container) addr(t *testing.T, port string) string {
	t.Helper()
	i := slices.IndexFunc(c.spec.Ports, func(p corev1.ContainerPort) bool { return p.Name == port })
	if i < 0 {
		t.Fatalf("%s has no port %q", c.spec.Name, port)
	}
	return c.pod.addrs[c.spec.Ports[i].ContainerPort]
}

func get(ctx context.Context, addr, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, response.Status)
	}
	return string(body), err
}

func probeGRPC(ctx context.Context, addr, service string) error {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	health, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: service})
	if err == nil && health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		err = fmt.Errorf("health is %s", health.GetStatus())
	}
	return err
}
