// Package pawltest runs the pawl command as a user would, for tests, demos and benchmarks.
//
// It builds ./cmd/pawl once, with the race detector if the caller has it. Two environment variables change every pawl:
//
//	PAWL_TEST_BINARY   a pawl to run instead
//	PAWL_TEST_FLAGS    more flags for "pawl serve", each as --name=value; a test's own flag of that name wins
package pawltest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// Options describes one "pawl serve".
type Options struct {
	// Upstreams: the first is the server in pawl's kubeconfig. If there are several, each also gets an --upstream.
	Upstreams []cluster.Endpoint
	// As is pawl's own credential; by default cluster.Admin.
	As cluster.Credential
	// KubeconfigFile is a file to use instead of one made from Upstreams and As.
	KubeconfigFile string
	// StateDir is by default a new directory.
	StateDir string
	Flags    []string
	Env      []string
	// Program is by default Binary.
	Program string
}

// Pawl is a "pawl serve" whose addresses and state outlive its restarts.
type Pawl struct {
	// Process is the latest run: Kill, Signal, Pid, Usage, Log, ExitCode.
	*process.Process
	cluster.Endpoint
	// Owner is the owner token.
	Owner cluster.Credential
	// OwnerKubeconfig is the file that --write-kubeconfig names.
	OwnerKubeconfig       string
	GRPCAddr, MetricsAddr string
	// Options, with their defaults filled in, take effect at the next Restart.
	Options

	dir, addr string
}

// Baseline is the path of an earlier build for benchmarks to measure too, or empty.
func Baseline() string { return os.Getenv("PAWL_BASELINE_BINARY") }

// Binary is the path of pawl.
func Binary(ctx context.Context) (string, error) {
	if path := os.Getenv("PAWL_TEST_BINARY"); path != "" {
		return path, nil
	}
	return binaries.Build(ctx, "./cmd/pawl")
}

// Start returns when pawl serves. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Pawl, error) {
	dir, err := process.TempDir("serve")
	if err != nil {
		return nil, err
	}
	p := &Pawl{Options: options, dir: dir, OwnerKubeconfig: filepath.Join(dir, "owner.kubeconfig")}
	p.StateDir = cmp.Or(p.StateDir, filepath.Join(dir, "state"))
	if p.As.User == "" && p.As.Token == "" {
		p.As = cluster.Admin
	}
	if err = process.FreeAddrs(&p.addr, &p.GRPCAddr, &p.MetricsAddr); err == nil {
		err = p.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// New starts a pawl that ends with the test. A crash or a data race in it fails the test, and a failed test shows its log.
func New(tb testing.TB, options Options) *Pawl {
	tb.Helper()
	p, err := Start(tb.Context(), options)
	if err != nil {
		tb.Fatalf("start pawl: %v", err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log("pawl's log ends with:\n" + process.Tail(p.logFile(), 30))
		}
		if err := p.Close(); err != nil {
			tb.Error(err)
		}
	})
	return p
}

// Stop sends SIGTERM and waits for pawl to drain.
func (p *Pawl) Stop() { p.Terminate(time.Minute) }

// Restart kills pawl if it runs, and starts it again.
func (p *Pawl) Restart(ctx context.Context) error {
	if p.Process != nil {
		p.Kill()
	}
	program, err := Binary(ctx)
	if err != nil {
		return err
	}
	args, err := p.args()
	if err != nil {
		return err
	}
	// pawl writes this file once it serves.
	if err := os.RemoveAll(p.OwnerKubeconfig); err != nil {
		return err
	}
	started, err := process.Start(p.logFile(), append([]string{promptExit}, p.Env...), cmp.Or(p.Program, program), args...)
	if err != nil {
		return err
	}
	p.Process = started
	return p.Await(ctx, func(context.Context) error { return p.readOwnerKubeconfig() })
}

// Close kills pawl and deletes its files. It reports a crash or a data race in any of its runs.
func (p *Pawl) Close() (err error) {
	if p.Process != nil {
		p.Kill()
		err = findCrash(p.Log())
	}
	return errors.Join(err, os.RemoveAll(p.dir))
}

func (p *Pawl) logFile() string { return filepath.Join(p.dir, "pawl.log") }

func (p *Pawl) args() ([]string, error) {
	kubeconfig := p.KubeconfigFile
	if kubeconfig == "" {
		if len(p.Upstreams) == 0 {
			return nil, errors.New("pawltest.Options needs Upstreams or a KubeconfigFile")
		}
		kubeconfig = filepath.Join(p.dir, "upstream.kubeconfig")
		if err := p.Upstreams[0].WriteKubeconfig(kubeconfig, p.As); err != nil {
			return nil, err
		}
	}
	args := []string{
		"serve", "--kubeconfig=" + kubeconfig, "--state-dir=" + p.StateDir, "--write-kubeconfig=" + p.OwnerKubeconfig,
		"--listen=" + p.addr, "--grpc-listen=" + p.GRPCAddr, "--metrics-listen=" + p.MetricsAddr,
	}
	if len(p.Upstreams) > 1 {
		for _, upstream := range p.Upstreams {
			args = append(args, "--upstream="+upstream.URL)
		}
	}
	return slices.Concat(args, without(strings.Fields(os.Getenv("PAWL_TEST_FLAGS")), p.Flags), p.Flags), nil
}

// without drops the flags whose names occur in overrides.
func without(flags, overrides []string) []string {
	return slices.DeleteFunc(flags, func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.ContainsFunc(overrides, func(other string) bool { return strings.HasPrefix(other+"=", name+"=") })
	})
}

func (p *Pawl) readOwnerKubeconfig() error {
	config, err := clientcmd.BuildConfigFromFlags("", p.OwnerKubeconfig)
	if err != nil {
		return fmt.Errorf("the written kubeconfig: %w", err)
	}
	ca := config.CAData
	if config.CAFile != "" {
		if ca, err = os.ReadFile(config.CAFile); err != nil {
			return err
		}
	}
	// Clients may be reading these while pawl restarts.
	if p.URL == "" || p.Owner.Token != config.BearerToken || !slices.Equal(p.CA, ca) {
		p.Endpoint = cluster.Endpoint{URL: config.Host, CA: ca}
		p.Owner = cluster.Credential{User: p.As.User, Token: config.BearerToken}
	}
	return nil
}
