package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// errAbsent marks a contender that cannot take part.
var errAbsent = errors.New("left out")

// startContender runs a program until the rig closes, and waits until it answers.
func (r *rig) startContender(ctx context.Context, c contender, program string, args ...string) (contender, error) {
	running, err := process.Start(filepath.Join(r.dir, c.name+".log"), nil, program, args...)
	if err != nil {
		return c, err
	}
	r.closers = append(r.closers, running.Kill)
	c.processes = append(slices.Clone(c.processes), running)
	return c, running.Await(ctx, func(ctx context.Context) error {
		_, err := c.fetch(ctx, r.sample.get(wire.JSON))
		return err
	})
}

func (r *rig) startBaseline(ctx context.Context) (contender, error) {
	if pawltest.Baseline() == "" || r.cluster == nil {
		return contender{}, fmt.Errorf("an earlier build is %w: it needs PAWL_BASELINE_BINARY, and no -kubeconfig", errAbsent)
	}
	pawl, err := pawltest.Start(ctx, pawltest.Options{Upstreams: r.cluster.Endpoints(), Program: pawltest.Baseline()})
	if err != nil {
		return contender{}, err
	}
	r.closers = append(r.closers, func() { _ = pawl.Close() })
	return contender{"baseline", pawl.Config(reader), []*process.Process{pawl.Process}}, nil
}

// startKubectlProxy has the advantage of serving plain HTTP. It lets only reads of pods through.
func (r *rig) startKubectlProxy(ctx context.Context) (contender, error) {
	kubectl, err := exec.LookPath("kubectl")
	kubeconfig := r.kubeconfig
	if r.cluster != nil {
		kubeconfig = filepath.Join(r.dir, "reader.kubeconfig")
		if kubectl, err = cluster.Kubectl(ctx); err == nil {
			err = r.cluster.APIServers[0].WriteKubeconfig(kubeconfig, reader)
		}
	}
	if err != nil {
		return contender{}, fmt.Errorf("kubectl proxy is %w: %w", errAbsent, err)
	}
	addr, err := process.FreeAddr()
	if err != nil {
		return contender{}, err
	}
	_, port, _ := net.SplitHostPort(addr)
	return r.startContender(ctx, contender{"kubectl proxy", &rest.Config{Host: "http://" + addr}, r.apiserver.processes}, kubectl,
		"proxy", "--kubeconfig="+kubeconfig, "--port="+port, "--reject-methods=^(POST|PUT|PATCH|DELETE)$", "--accept-paths=^/api/v1/(namespaces/[^/]+/)?pods")
}

const haproxyConfig = `global
  maxconn 256
defaults
  mode http
  timeout connect 5s
  timeout client 1m
  timeout server 1m
listen apiserver
  bind %s ssl crt %s alpn h2
  server apiserver %s ssl ca-file %s alpn h2
`

func (r *rig) startHAProxy(ctx context.Context) (contender, error) {
	haproxy, err := exec.LookPath("haproxy")
	if r.cluster == nil {
		err = errors.New("it cannot use a kubeconfig")
	}
	if err != nil {
		return contender{}, fmt.Errorf("HAProxy is %w: %w", errAbsent, err)
	}
	addr, err := process.FreeAddr()
	serving, server := r.cluster.CA.Server(), r.cluster.APIServers[0]
	pair, ca, config := filepath.Join(r.dir, "haproxy.pem"), filepath.Join(r.dir, "ca.crt"), filepath.Join(r.dir, "haproxy.cfg")
	err = errors.Join(err,
		os.WriteFile(pair, slices.Concat(serving.Cert, serving.Key), 0o600),
		os.WriteFile(ca, server.CA, 0o600),
		os.WriteFile(config, fmt.Appendf(nil, haproxyConfig, addr, pair, server.Addr(), ca), 0o600))
	if err != nil {
		return contender{}, err
	}
	endpoint := cluster.Endpoint{URL: "https://" + addr, CA: r.cluster.CA.Cert}
	return r.startContender(ctx, contender{"HAProxy", endpoint.Config(reader), r.apiserver.processes}, haproxy, "-db", "-f", config)
}
