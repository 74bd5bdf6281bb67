package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func stepPod(step int, metadata string) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {` + metadata + stepMetadata(step) + `},
		"spec": {"containers": [{"name": "main", "image": "none"}]}}`
}

// ownWrite is a change to a pod that the writer's next read must show.
type ownWrite struct {
	prepare []rawRequest
	write   rawRequest
	// The pod's step before and after.
	before, after int
}

func ownWrites(pods string) map[string]ownWrite {
	pod := pods + "/subject"
	created, remove := []rawRequest{post(pods, stepPod(1, ""))}, rawRequest{method: http.MethodDelete, path: pod}
	return map[string]ownWrite{
		"create":           {nil, created[0], noStep, 1},
		"patch":            {created, stepPatch(pod, 2), 1, 2},
		"patch status":     {created, stepPatch(pod+"/status", 2), 1, 2},
		"delete":           {created, remove, 1, noStep},
		"deletecollection": {created, rawRequest{method: http.MethodDelete, path: pods}, 1, noStep},
		"evict":            {created, post(pod+"/eviction", `{"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": "subject"}}`), 1, noStep},
		"remove the last finalizer": {
			[]rawRequest{post(pods, stepPod(1, `"finalizers": ["example.com/keep"],`)), remove},
			rawRequest{method: http.MethodPatch, path: pod, contentType: mergePatch, body: `{"metadata": {"finalizers": null}}`},
			1, noStep,
		},
	}
}

// controller-runtime#1464: a controller reads from a cache that has not seen its own write.
func TestGuaranteeReadsShowOwnWrites(t *testing.T) {
	c := borrowCluster(t)
	server := c.APIServers[0]
	pawl := startPawl(t, []cluster.Endpoint{server.Endpoint})
	admin := connect(t, server.Endpoint, cluster.Admin)

	type trial struct {
		ownWrite
		read           rawRequest
		writer, reader rawClient
	}
	trials := map[string]trial{}
	for name := range ownWrites("") {
		for verb, suffix := range map[string]string{"get": "/subject", "list": ""} {
			// Each trial has a session of its own, so that no other raises its floor.
			namespace := newNamespace(t, c)
			writer, reader := twoCredentials(t, c, namespace)
			pods := "/api/v1/namespaces/" + namespace + "/pods"
			trial := trial{ownWrites(pods)[name], rawRequest{path: pods + suffix + "?resourceVersion=0"}, connect(t, pawl.Endpoint, writer), connect(t, pawl.Endpoint, reader)}
			for _, request := range trial.prepare {
				admin.succeed(t, request)
			}
			awaitStep(t, admin, trial.read.path, trial.before)
			trials[name+" then "+verb] = trial
		}
	}
	// After a list, the reads on a connection are no longer first reads: only the floor protects them.
	var warming errgroup.Group
	for _, trial := range trials {
		warming.Go(func() error {
			_, err := trial.reader.ok(t.Context(), rawRequest{path: "/api/v1/pods?resourceVersion=0"})
			return err
		})
	}
	must(t, warming.Wait())

	server.Relay.Delay(2 * time.Second)
	concurrently(t, trials, func(t *testing.T, trial trial) {
		trial.writer.succeed(t, trial.write)
		if got, err := readStep(t.Context(), admin, trial.read); got != trial.before || err != nil {
			t.Errorf("directly: step %d (%v), want the stale %d", got, err, trial.before)
		}
		if got, err := readStep(t.Context(), trial.reader, trial.read); got != trial.after || err != nil {
			t.Errorf("through pawl: step %d (%v), want %d", got, err, trial.after)
		}
	})
}

// twoCredentials is a service account's token before and after a rotation. Where pawl cannot learn that they are one
// user's, it is the same token twice.
func twoCredentials(t *testing.T, c *cluster.Cluster, namespace string) (old, rotated cluster.Credential) {
	t.Helper()
	old, err := c.ServiceAccount(t.Context(), namespace, "operator")
	must(t, err)
	grant(t, c, old, allRights)
	if c.APIServers[0].Minor < 28 {
		return old, old
	}
	eventually(t, func(ctx context.Context) error {
		if rotated, err = c.ServiceAccount(ctx, namespace, "operator"); err == nil && rotated.Token == old.Token {
			err = errors.New("the new token equals the old one")
		}
		return err
	})
	return old, rotated
}

// kubernetes#91073: an idle resource's watch cache stays at an old revision, and refuses the one that a client last saw.
func TestGuaranteeIdleResourceAfterSwitchingApiserver(t *testing.T) {
	c := sharedCluster(t)
	first, second := c.APIServers[0], c.APIServers[1]
	balancer := balance(t, c.Endpoints()...)
	balancer.Pin(first.Endpoint)
	client := connect(t, startPawl(t, []cluster.Endpoint{balancer.Endpoint}).Endpoint, newUser(t, c, allRights))

	busy := configMapsIn(newNamespace(t, c))
	createMany(t, client, busy, 1000)
	// The thousand would slow down other tests' lists.
	defer deleteFromEtcd(t, c, busy)
	const idle = "/api/v1/podtemplates"
	last := revisionOf(t, client.succeed(t, rawRequest{path: idle}))
	balancer.Pin(second.Endpoint)
	balancer.Cut()

	direct := connect(t, second.Endpoint, cluster.Admin)
	if got := revisionOf(t, direct.succeed(t, rawRequest{path: idle + "?resourceVersion=0"})); !olderThan(t, got, last) {
		t.Errorf("directly the revision is %s, want one before %s", got, last)
	}
	// Later versions ask etcd for progress, and catch up.
	if second.Minor <= 30 {
		if answer := direct.do(t, rawRequest{path: idle + "?resourceVersion=" + last}); answer.code != http.StatusGatewayTimeout {
			t.Errorf("directly got %s, want the 504 of a cache that is behind", answer)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), promptly())
	defer cancel()
	for _, revision := range []string{last, "0"} {
		answer, err := client.ok(ctx, rawRequest{path: idle + "?resourceVersion=" + revision})
		must(t, err)
		if got := revisionOf(t, answer); olderThan(t, got, last) {
			t.Errorf("a list at %s went back from revision %s to %s", revision, last, got)
		}
	}
}

func olderThan(t *testing.T, revision, other string) bool {
	t.Helper()
	order, err := resourceversion.CompareResourceVersion(revision, other)
	must(t, err)
	return order < 0
}

// createMany creates ConfigMaps with generated names, each with one request, and fails on any error.
func createMany(t *testing.T, through rawClient, collection string, count int) {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(8)
	for range count {
		group.Go(func() error {
			_, err := through.ok(ctx, post(collection, `{"metadata": {"generateName": "`+strings.ToLower(rand.Text())+`-"}}`))
			return err
		})
	}
	must(t, group.Wait())
}

// deleteFromEtcd empties a namespace of ConfigMaps in one write.
func deleteFromEtcd(t *testing.T, c *cluster.Cluster, collection string) {
	t.Helper()
	_, err := c.Etcd.Client.Delete(context.Background(), "/registry/configmaps/"+path.Base(path.Dir(collection))+"/", clientv3.WithPrefix())
	must(t, err)
}
