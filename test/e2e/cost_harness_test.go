package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// auditPolicy has one line for each request as it arrives, but for the apiserver's own and the administrator's.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: None, userGroups: ["system:masters"]}
- {level: Metadata}
`

// An auditedCluster counts requests as its apiservers log them. Its store is written once a second, as Leases do.
type auditedCluster struct {
	*cluster.Cluster
	logs []string
}

func newAuditedCluster(tb testing.TB, apiservers int) auditedCluster {
	tb.Helper()
	dir := tb.TempDir()
	policy := filepath.Join(dir, "policy.yaml")
	must(tb, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	// As kubeadm sets it.
	options := cluster.Options{StockGC: true, NoRelay: true, Etcd: cluster.EtcdOptions{ProgressNotifyInterval: 5 * time.Second}}
	var c auditedCluster
	for i := range apiservers {
		c.logs = append(c.logs, filepath.Join(dir, fmt.Sprint(i, ".log")))
		options.Each = append(options.Each, cluster.APIServerOptions{
			Flags: []string{"--audit-policy-file=" + policy, "--audit-log-path=" + c.logs[i], "--audit-log-maxsize=1000"},
		})
	}
	c.Cluster = cluster.New(tb, options)
	keepStoreMoving(tb, c.Cluster)
	return c
}

// requests counts by user those that arrived between two moments.
func (c auditedCluster) requests(tb testing.TB, from, to time.Time) map[string]int {
	tb.Helper()
	counts := map[string]int{}
	for _, log := range c.logs {
		text, err := os.ReadFile(log)
		must(tb, err)
		for line := range strings.Lines(string(text)) {
			var event auditv1.Event
			if !strings.HasSuffix(line, "\n") {
				break // It is being written.
			}
			must(tb, json.Unmarshal([]byte(line), &event))
			if at := event.RequestReceivedTimestamp.Time; !at.Before(from) && at.Before(to) {
				counts[event.User.Username]++
			}
		}
	}
	return counts
}

func (c auditedCluster) cpu(b *testing.B) time.Duration {
	var planes []*process.Process
	for _, server := range c.APIServers {
		planes = append(planes, server.Process)
	}
	for _, member := range c.Etcd.Members {
		planes = append(planes, member.Process)
	}
	return usageOf(b, planes...).CPU
}

// A route is an operator's way to a cluster, with users that nobody else has.
type route struct {
	cluster.Endpoint
	operator, own cluster.Credential
	// stop ends its pawl, if it has one, before the test does.
	stop func()
}

func (c auditedCluster) direct(tb testing.TB) route {
	return route{Endpoint: c.APIServers[0].Endpoint, operator: newUser(tb, c.Cluster, allRights), stop: func() {}}
}

func (c auditedCluster) throughPawl(tb testing.TB, options pawltest.Options) route {
	r := route{operator: newUser(tb, c.Cluster, allRights), own: newUser(tb, c.Cluster, allRights)}
	options.As = r.own
	pawl := pawltest.New(tb, options)
	r.Endpoint, r.stop = pawl.Endpoint, pawl.Kill
	return r
}

// among returns the route's part of the counts that requests returns.
func (r route) among(counts map[string]int) float64 {
	return float64(counts[r.operator.User] + counts[r.own.User])
}

// usualResources are 20 that an operator might watch.
func usualResources() (resources []schema.GroupVersionResource) {
	for version, names := range map[schema.GroupVersion][]string{
		{Version: "v1"}: {
			"configmaps", "secrets", "pods", "services", "serviceaccounts", "persistentvolumeclaims", "limitranges", "resourcequotas", "podtemplates",
		},
		{Group: "apps", Version: "v1"}:                      {"deployments", "statefulsets", "daemonsets", "replicasets", "controllerrevisions"},
		{Group: "batch", Version: "v1"}:                     {"jobs", "cronjobs"},
		{Group: "networking.k8s.io", Version: "v1"}:         {"ingresses", "networkpolicies"},
		{Group: "rbac.authorization.k8s.io", Version: "v1"}: {"roles", "rolebindings"},
	} {
		for _, name := range names {
			resources = append(resources, version.WithResource(name))
		}
	}
	return resources
}

// manyResources returns the usual ones, and installs the rest as custom resources, ten to a group.
func manyResources(tb testing.TB, c *cluster.Cluster, count int) []schema.GroupVersionResource {
	tb.Helper()
	usual := usualResources()
	custom := make([]schema.GroupVersionResource, count-len(usual))
	var installs errgroup.Group
	installs.SetLimit(20)
	for i := range custom {
		installs.Go(func() (err error) {
			custom[i], err = c.InstallCRD(tb.Context(), cluster.CRD(fmt.Sprintf("group%d.example.com", i/10), fmt.Sprint("Kind", i)))
			return err
		})
	}
	must(tb, installs.Wait())
	return append(usual, custom...)
}

// startOperator runs a client-go informer for each resource in each namespace, on one new connection if that has room,
// and returns once all have synced. Built-in resources are read in protobuf.
func (r route) startOperator(tb testing.TB, resources []schema.GroupVersionResource, namespaces ...string) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	stop = func() {
		cancel()
		running.Wait()
	}
	tb.Cleanup(stop)
	typed, custom := r.sharedClients(tb)
	var all []cache.SharedInformer
	for _, namespace := range namespaces {
		factory := informers.NewSharedInformerFactoryWithOptions(typed, 0, informers.WithNamespace(namespace))
		for _, resource := range resources {
			informer, err := factory.ForResource(resource)
			if err != nil {
				informer = dynamicinformer.NewFilteredDynamicInformer(custom, resource, namespace, 0, nil, nil)
			}
			all = append(all, informer.Informer())
		}
	}
	for _, informer := range all {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	for _, informer := range all {
		must(tb, wait.PollUntilContextTimeout(ctx, time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return informer.HasSynced(), nil }))
	}
	return stop
}

// sharedClients have one connection, which is open already, as after an operator's discovery.
func (r route) sharedClients(tb testing.TB) (*kubernetes.Clientset, *dynamic.DynamicClient) {
	tb.Helper()
	config := r.Config(r.operator)
	client, err := rest.HTTPClientFor(config)
	must(tb, err)
	tb.Cleanup(client.CloseIdleConnections)
	typed, err := kubernetes.NewForConfigAndClient(config, client)
	must(tb, err)
	custom, err := dynamic.NewForConfigAndClient(config, client)
	must(tb, err)
	_, err = typed.ServerVersion()
	must(tb, err)
	return typed, custom
}

// everywhere is the namespace of an informer that has none.
const everywhere = metav1.NamespaceAll
