package e2e

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A recoveryStory sets its processes up before the snapshot. It returns what they do in the history that will be lost, and
// what follows the restore.
type recoveryStory func(t *testing.T, c *cluster.Cluster) (lose func(), recovery func(*testing.T))

// Each story has a pawl of its own, and all live through one restore.
func TestRecoveryOfOldProcesses(t *testing.T) {
	t.Parallel()
	stories := map[string]recoveryStory{
		"a pod, and the innocent": podStory, "replicas": replicaStory, "restarts": restartStory,
		"resync": resyncStory, "observe mode": observeStory, "a sidecar": sidecarStory, "a stranger": strangerStory,
	}
	concurrently(t, map[string]int64{"plain": 0, "bumped": 1_000_000}, func(t *testing.T, bump int64) {
		c := cluster.New(t, cluster.Options{})
		var losses []func()
		recoveries := map[string]func(*testing.T){}
		for name, story := range stories {
			lose, recovery := story(t, c)
			losses, recoveries[name] = append(losses, lose), recovery
		}
		snapshot := snapshotOf(t, c.Etcd)
		for _, lose := range losses {
			lose()
		}
		whileStopped(t, c, func(ctx context.Context) error {
			if bump == 0 {
				return c.Etcd.Restore(ctx, snapshot)
			}
			return c.Etcd.RestoreBumped(ctx, snapshot, bump)
		})
		concurrently(t, recoveries, func(t *testing.T, recovery func(*testing.T)) { recovery(t) })
	})
}

// Without the refusals, a process that has not listed again deletes what the restore brought back.
func observeStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()})
	operator := newTenant(t, c, p)
	operator.watch(t, rollbackConfigMaps)
	return func() { operator.lose(t) }, func(t *testing.T) {
		p.ack(t, p.wantIncidents(t, 1), false)
		wantLocked(t, operator.remove(t, "restored"), "listed again")
		adminWant(t, p.Pawl, "mode observe")
		must(t, operator.remove(t, "restored"))
		adminWantMetrics(t, p.Pawl, `pawl_refused_writes_total{mode="observe",reason="stale"} 1`)
		adminWant(t, p.Pawl, "report", "HAPPENED", "writes from a lost history 1", "PREVENTED", "rollbacks 1", "incident 1")
	}
}

func podStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()})
	operator := newTenant(t, c, p).inPod(t, c, "operator")
	// It watches as one user and writes as another, from another address.
	writer := *operator
	writer.at, writer.impersonates = newAddress(p), newUser(t, c, allRights).User
	operator.watch(t, rollbackConfigMaps)
	operator.watch(t, rollbackConfigMaps)
	operator.watch(t, recoverySecrets)
	pods := operator.client().CoreV1().Pods(operator.namespace)
	_, err := c.Pod(t.Context(), operator.namespace, "worker") // pawl never sees it but for its deletion.
	must(t, err)
	lose := func() {
		writer.lose(t)
		must(t, pods.Delete(t.Context(), "worker", metav1.DeleteOptions{}))
		adminWant(t, p.Pawl, "sessions --user "+writer.impersonates, "pod "+operator.namespace+"/operator")
	}
	return lose, func(t *testing.T) {
		incident := p.wantIncidents(t, 1)
		wantFailure(t, p, "incidents release 1", "still open")
		wantFailure(t, p, "incidents release 2", "no incident")
		p.crash(t)
		p.ack(t, incident, false)
		p.crash(t)
		wantInnocentsServed(t, c, p, operator)

		operator.watch(t, rollbackConfigMaps)
		operator.watch(t, recoverySecrets)
		_, err := operator.configMaps().contents(t.Context(), "")
		must(t, err)
		wantLocked(t, writer.write(t), "until it has listed again: configmaps in "+operator.namespace+";")
		must(t, writer.lead(t, operator.namespace, "operator"))
		_, err = writer.client().CoreV1().Events(operator.namespace).Create(t.Context(), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: "waiting"}, InvolvedObject: corev1.ObjectReference{Namespace: operator.namespace},
		}, metav1.CreateOptions{})
		must(t, err)
		operator.watch(t, rollbackConfigMaps)
		awaitWrite(t, writer.configMaps(), "kept")

		wantLocked(t, writer.remove(t, "restored"), "which the restore brought back")
		wantLocked(t, pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "worker", Namespace: operator.namespace}}), "cannot tell")
		wantLocked(t, writer.configMaps().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}), "a whole collection")
		must(t, writer.remove(t, "untouched"))
		adminWantMetrics(t, p.Pawl, `pawl_refused_writes_total{mode="enforce",reason="restored"} 3`, `pawl_old_processes{refused="deletes"} 1`)
		adminWant(t, p.Pawl, "status -o json", "deletecollection configmaps", "kubectl --namespace "+operator.namespace+" delete pod operator")

		adminWant(t, p.Pawl, "incidents release 1", "Incident 1 released")
		p.crash(t)
		adminWant(t, p.Pawl, "incidents release 1", "already released by the owner")
		must(t, writer.remove(t, "restored"))
	}
}

// wantInnocentsServed makes first attempts only: nobody who came after the acknowledgement waits.
func wantInnocentsServed(t *testing.T, c *cluster.Cluster, p *guarded, old *tenant) {
	// The new pod has been given the old one's address.
	fresh := old.inPod(t, c, "fresh")
	fresh.watch(t, rollbackConfigMaps)
	must(t, fresh.write(t))

	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)
	apply := exec.CommandContext(t.Context(), kubectl, "--kubeconfig", p.OwnerKubeconfig, "--cache-dir", t.TempDir(), "-n", old.namespace, "apply", "-f", "-")
	apply.Stdin = strings.NewReader(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}}`)
	if output, err := apply.CombinedOutput(); err != nil {
		t.Errorf("kubectl apply: %v: %s", err, output)
	}
}

func wantFailure(t *testing.T, p *guarded, command, text string) {
	t.Helper()
	_, err := p.Ask(t.Context(), strings.Fields(command)...)
	must(t, lacking(fmt.Sprint(err), text))
}

func replicaStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	journal, err := c.AddEtcd(t.Context(), cluster.EtcdOptions{})
	must(t, err)
	options := pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--ledger=" + strings.Replace(journal.URLs()[0], "http", "etcd", 1)}}
	first, second := startGuarded(t, options), startGuarded(t, options)
	operator := newTenant(t, c, first)
	operator.watch(t, rollbackConfigMaps)
	return func() { operator.lose(t) }, func(t *testing.T) {
		// The second replica has never seen the process.
		eventually(t, func(context.Context) error {
			return lacking(fmt.Sprint(second.rollbacks(t).GetOldProcesses()), operator.namespace)
		})
		adminWant(t, second.Pawl, "incidents show 1", "Deleted objects that came back (1)")
		first.Kill()
		second.ack(t, second.wantIncidents(t, 1), false)
		moved := operator.through(second)
		wantLocked(t, moved.write(t), "listed again")
		moved.watch(t, rollbackConfigMaps)
		awaitWrite(t, moved.configMaps(), "kept")
		wantLocked(t, moved.remove(t, "restored"), "brought back")

		first.crash(t)
		awaitWrite(t, operator.configMaps(), "kept")
		wantLocked(t, operator.remove(t, "restored"), "brought back")
		adminWant(t, second.Pawl, "incidents release 1", "released")
		eventually(t, func(context.Context) error { return operator.remove(t, "restored") })
	}
}

func restartStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()})
	leader, node, container := newTenant(t, c, p), newTenant(t, c, p), newTenant(t, c, p).inPod(t, c, "operator")
	must(t, errors.Join(leader.lead(t, leader.namespace, "first"), node.lead(t, corev1.NamespaceNodeLease, "node")))
	started := func(restarts int) {
		status := fmt.Appendf(nil, `{"status": {"containerStatuses": [{"name": "operator", "restartCount": %d, "state": {"running": {"startedAt": %q}}}]}}`,
			restarts, metav1.Now().UTC().Format("2006-01-02T15:04:05Z"))
		_, err := c.APIServers[0].Client(cluster.Admin).CoreV1().Pods(container.namespace).
			Patch(t.Context(), "operator", types.MergePatchType, status, metav1.PatchOptions{}, "status")
		must(t, err)
	}
	started(0)
	lose := func() {
		for _, old := range []*tenant{leader, node, container} {
			old.watch(t, rollbackConfigMaps)
			old.lose(t)
		}
	}
	return lose, func(t *testing.T) {
		p.ack(t, p.wantIncidents(t, 1), false)
		must(t, leader.lead(t, leader.namespace, "first"))
		adminWant(t, p.Pawl, "incidents ack 1 --restart")
		wantLocked(t, leader.lead(t, leader.namespace, "first"), "--restart")
		must(t, node.lead(t, corev1.NamespaceNodeLease, "node"))
		must(t, leader.lead(t, leader.namespace, "second"))
		must(t, leader.remove(t, "restored"))

		wantLocked(t, container.write(t), "listed again")
		eventually(t, func(context.Context) error {
			started(1)
			return container.remove(t, "restored")
		})
		if old := p.rollbacks(t).GetOldProcesses(); len(old) != 1 || len(old[0].GetLeases()) > 0 {
			t.Errorf("only the node has not restarted, and the old processes are %v", old)
		}
	}
}

func resyncStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--on-rollback=resync"}})
	operator := newTenant(t, c, p)
	operator.watch(t, rollbackConfigMaps)
	return func() { operator.lose(t) }, func(t *testing.T) {
		adminWant(t, p.Pawl, "incidents list", "acknowledged")
		eventually(t, func(context.Context) error {
			return lacking(fmt.Sprint(operator.write(t)), "until it has listed again")
		})
		operator.watch(t, rollbackConfigMaps)
		eventually(t, func(context.Context) error { return operator.remove(t, "restored") })
	}
}

func sidecarStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--one-process"}})
	operator := newTenant(t, c, p)
	operator.watch(t, rollbackConfigMaps)
	other := *operator
	other.at, other.as = newAddress(p), newUser(t, c, allRights)
	return func() { operator.lose(t) }, func(t *testing.T) {
		p.ack(t, p.wantIncidents(t, 1), false)
		p.Stop()
		adminWant(t, p.Pawl, "incidents release 1", "Incident 1 released")
		p.crash(t)
		// A release does not excuse it from listing again.
		wantLocked(t, other.write(t), "listed again")
		operator.watch(t, rollbackConfigMaps)
		eventually(t, func(context.Context) error { return other.remove(t, "restored") })
	}
}

// pawl is down from before the restore, and knows a process only by what it asks to resume.
func strangerStory(t *testing.T, c *cluster.Cluster) (func(), func(*testing.T)) {
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()})
	early, late, forbidden := newTenant(t, c, p), newTenant(t, c, p), newTenant(t, c, p)
	forbidden.as = newUser(t, c)
	var lost string
	lose := func() {
		early.configMaps().update(t, "kept")
		lost = revisionOf(t, connect(t, early.at, early.as).succeed(t, rawRequest{path: configMapsIn(early.namespace)}))
		p.awaitStored(t, func(o ledger.Object) bool { return o.Namespace == early.namespace && o.Name == "restored" })
		p.Kill()
	}
	resume := func(t *testing.T, n *tenant) string {
		return connect(t, n.at, n.as).do(t, rawRequest{path: configMapsIn(n.namespace) + "?watch=1&timeoutSeconds=30&resourceVersion=" + lost}).String()
	}
	return lose, func(t *testing.T) {
		p.crash(t)
		incident := p.wantIncidents(t, 1)
		eventually(t, func(context.Context) error {
			must(t, lacking(resume(t, early)+resume(t, forbidden), "503"))
			return lacking(fmt.Sprint(p.rollbacks(t).GetOldProcesses()), early.namespace)
		})
		p.ack(t, incident, false)
		eventually(t, func(context.Context) error {
			return errors.Join(lacking(resume(t, late), "rolled back"), lacking(resume(t, forbidden), "403"))
		})
		wantLocked(t, early.write(t), "listed again")
		wantLocked(t, late.write(t), "listed again")
		forbidden.as = cluster.Admin
		must(t, forbidden.write(t))
	}
}
