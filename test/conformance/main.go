// Conformance runs Kubernetes' own API machinery specs that need no kubelet, direct and through pawl, each on a new
// cluster. It fails unless every spec has the same result both ways. Run it with "make conformance".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// needKubelet matches the specs that run a pod: webhooks and apiservers of their own, or pods that must start.
var needKubelet = []string{
	"AdmissionWebhook", "Aggregator", "CustomResourceConversionWebhook", "CustomResourceFieldSelectors",
	"should ensure that all pods are removed when a namespace is deleted", "OrderedNamespaceDeletion",
}

var (
	suite = flag.String("suite", "bin/conformance/suite", "the `program` built from test/conformance/suite; logs and reports go beside it")
	focus = flag.String("focus", `\[Conformance\]|Table transformation|API Streaming|ServerSideApply|client-go should negotiate`, "`regexp` of the specs to run")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var direct, proxied results
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		direct, err = runSuite(ctx, "direct", false)
		return err
	})
	group.Go(func() (err error) {
		proxied, err = runSuite(ctx, "pawl", true)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return compare(os.Stdout, direct, proxied)
}

func runSuite(ctx context.Context, name string, throughPawl bool) (_ results, err error) {
	// One spec waits for a compaction, which by default comes every five minutes.
	c, err := cluster.Start(ctx, cluster.Options{Flags: []string{"--etcd-compaction-interval=30s"}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	server := c.APIServers[0].Endpoint
	if err := prepare(ctx, c); err != nil {
		return nil, err
	}
	if throughPawl {
		pawl, startErr := pawltest.Start(ctx, pawltest.Options{Upstreams: c.Endpoints()})
		if startErr != nil {
			return nil, startErr
		}
		defer func() { err = errors.Join(err, pawl.Close()) }()
		server = pawl.Endpoint
	}
	return runSpecs(ctx, server, c.Dir, filepath.Join(filepath.Dir(*suite), name))
}

// prepare starts the controllers that the specs wait for, and adds a Node, by which some choose how many pods to make.
func prepare(ctx context.Context, c *cluster.Cluster) error {
	ca := filepath.Join(c.Dir, "root-ca.crt")
	if err := os.WriteFile(ca, c.CA.Cert, 0o600); err != nil {
		return err
	}
	server := c.APIServers[0].Endpoint
	if _, err := c.StartControllerManager(ctx, server, "--root-ca-file="+ca, "--controllers=*,-nodelifecycle"); err != nil {
		return err
	}
	_, err := server.Client(cluster.Admin).CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "idle"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	return err
}

// runSpecs leaves the suite's log and report in the files stem.log and stem.json.
func runSpecs(ctx context.Context, server cluster.Endpoint, dir, stem string) (results, error) {
	kubeconfig, log, report := filepath.Join(dir, "suite.kubeconfig"), stem+".log", stem+".json"
	kubectl, err := cluster.Kubectl(ctx)
	if err = errors.Join(err, server.WriteKubeconfig(kubeconfig, cluster.Admin), os.RemoveAll(log), os.RemoveAll(report)); err != nil {
		return nil, err
	}
	fmt.Println("running the specs; see", log)
	specs, err := process.Start(log, []string{"KUBECACHEDIR=" + dir}, *suite, "--kubeconfig="+kubeconfig, "--kubectl-path="+kubectl,
		`--ginkgo.focus=\[sig-api-machinery\].*(`+*focus+")", "--ginkgo.skip="+strings.Join(needKubelet, "|"),
		"--ginkgo.json-report="+report, "--ginkgo.v", "--ginkgo.no-color")
	if err != nil {
		return nil, err
	}
	defer specs.Kill()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-specs.Exited():
		return readReport(report)
	}
}
