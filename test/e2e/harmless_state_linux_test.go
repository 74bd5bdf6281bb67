package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// A pipedText is a process's output, which a full disk cannot refuse.
type pipedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (p *pipedText) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.Write(data)
}

func (p *pipedText) await(t *testing.T, texts ...string) (all string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		all = p.text.String()
		return lacking(all, texts...)
	})
	return all
}

// A crampedPawl started when it could not write a byte to any file.
type crampedPawl struct {
	cluster.Endpoint
	owner          cluster.Credential
	log            *pipedText
	makeRoom, kill func()
}

func startCramped(t *testing.T, upstream cluster.Endpoint, stateDir string) crampedPawl {
	t.Helper()
	program, err := pawltest.Binary(t.Context())
	must(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "config")
	must(t, upstream.WriteKubeconfig(kubeconfig, cluster.Admin))
	cmd := process.Command(t.Context(), "sh", "-c", `ulimit -S -f 0 && exec "$@"`, "sh", program, "serve", "--kubeconfig="+kubeconfig,
		"--state-dir="+stateDir, "--write-kubeconfig=/dev/stdout", "--listen=127.0.0.1:0", "--grpc-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0")
	p, written := crampedPawl{log: &pipedText{}}, &pipedText{}
	cmd.Stdout, cmd.Stderr = written, p.log
	must(t, cmd.Start())
	p.kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	p.makeRoom = func() {
		must(t, unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}, nil))
		p.log.await(t, "the disk has room again")
	}
	t.Cleanup(p.kill)
	p.log.await(t, "pawl is serving", "the disk is full")
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(written.await(t, "token: ")))
	must(t, err)
	p.Endpoint, p.owner = cluster.Endpoint{URL: config.Host, CA: config.CAData}, cluster.Credential{Token: config.BearerToken}
	return p
}

func TestHarmlessAStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	s, stateDir := newRescueSite(t, cluster.Options{}, nil), filepath.Join(t.TempDir(), "state")
	upstream, marker := s.APIServers[0].Endpoint, rawRequest{path: rescueMarker}
	ask := func(args ...string) string {
		result, err := pawltest.Run(t.Context(), nil, append(args, "--state-dir="+stateDir)...)
		must(t, err)
		return result.Stdout + result.Stderr
	}

	// With an empty directory it serves, and notices a restore, from memory alone.
	first := startCramped(t, upstream, stateDir)
	first.log.await(t, "owner-token", "ca.pem", "ledger.db")
	s.mark(t)
	connect(t, first.Endpoint, first.owner).succeed(t, marker)
	must(t, rescueRestores["bumped"](t.Context(), s.Etcd, s.snapshot))
	first.log.await(t, logFenced)
	first.makeRoom()
	eventually(t, func(context.Context) error {
		stored, _ := os.ReadFile(filepath.Join(stateDir, "ledger.db"))
		return lacking(string(stored), "core/0")
	})
	eventually(t, func(context.Context) error {
		if status := ask("status"); strings.Contains(status, "failing") {
			return lacking(status, "a ledger that works")
		}
		return nil
	})
	first.kill()

	// With that directory it is the same pawl, keeps the fence, and can be asked.
	second := startCramped(t, upstream, stateDir)
	if second.owner.Token != first.owner.Token || string(second.CA) != string(first.CA) {
		t.Error("the token or the CA that was only in memory is not the one that was stored")
	}
	want503(t, second.Endpoint, marker, "incident 1")
	must(t, lacking(ask("status"), "incident 1"))
	second.makeRoom()
	must(t, lacking(ask("incidents", "list"), "core"))
}
