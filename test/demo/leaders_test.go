package main

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// A topology returns the routes of the old leader and of its successor.
type topology func(t *testing.T, s *stage, namespace string, flags []string) (old, successor route)

func oneReplica(t *testing.T, s *stage, namespace string, flags []string) (old, successor route) {
	pawl := serve(t, s.healthy, flags...).Endpoint
	return route{endpoint: pawl, as: newPod(t, s, namespace, "a")}, route{endpoint: pawl, as: newPod(t, s, namespace, "b")}
}

// In twoReplicas the old leader's pawl never sees the successor.
func twoReplicas(t *testing.T, s *stage, namespace string, flags []string) (old, successor route) {
	old, successor = oneReplica(t, s, namespace, flags)
	successor.endpoint = serve(t, s.healthy, flags...).Endpoint
	return old, successor
}

func eachUnderPawlRun(t *testing.T, s *stage, _ string, flags []string) (old, successor route) {
	old, oldErr := s.underPawlRun(s.healthy, flags...)
	successor, err := s.underPawlRun(s.healthy, flags...)
	must(t, errors.Join(oldErr, err))
	return old, successor
}

// controllerManager runs one controller, whose work is an object that grows by a replica. It acts in all namespaces, so
// cases that run together need different controllers.
func controllerManager(t *testing.T, s *stage, controller string, object func(namespace string, replicas int) (path, body string), flags ...string) workload {
	program, err := binaries.Path(t.Context(), binaries.ControllerManager, "")
	must(t, err)
	user := s.healthy.Client(cluster.Admin).RESTClient()
	return workload{
		command: func(string) []string {
			return append([]string{program, "--secure-port=0", "--controllers=" + controller}, flags...)
		},
		add: func(ctx context.Context, namespace string, n int) error {
			path, body := object(namespace, n)
			return user.Patch(types.ApplyPatchType).AbsPath(path).Param("fieldManager", "user").Body([]byte(body)).Do(ctx).Error()
		},
	}
}

const podTemplate = `{metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}`

func replicaSet(namespace string, replicas int) (path, body string) {
	return "/apis/apps/v1/namespaces/" + namespace + "/replicasets/web", fmt.Sprintf(
		"apiVersion: apps/v1\nkind: ReplicaSet\nmetadata: {name: web}\nspec: {replicas: %d, selector: {matchLabels: {app: web}}, template: %s}", replicas, podTemplate)
}

func replicationController(namespace string, replicas int) (path, body string) {
	return "/api/v1/namespaces/" + namespace + "/replicationcontrollers/web", fmt.Sprintf(
		"apiVersion: v1\nkind: ReplicationController\nmetadata: {name: web}\nspec: {replicas: %d, selector: {app: web}, template: %s}", replicas, podTemplate)
}

type leadersCase struct {
	workload workload
	topology topology
}

func TestFrozenLeaderWritesNothingAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	s := sharedStage(t)
	cases := map[string]leadersCase{
		// As kubeadm runs it, the Lease and the Pods are written by different users.
		"kube-controller-manager under pawl run": {controllerManager(t, s, "replicaset", replicaSet, "--use-service-account-credentials"), eachUnderPawlRun},
		"kube-controller-manager on one replica": {controllerManager(t, s, "replicationcontroller", replicationController), oneReplica},
	}
	for _, framework := range []string{"client-go", "controller-runtime"} {
		operator, err := s.backups(t.Context(), framework)
		must(t, err)
		cases[framework+" on one replica"] = leadersCase{operator, oneReplica}
		cases[framework+" across two replicas"] = leadersCase{operator, twoReplicas}
	}
	concurrently(t, cases, func(t *testing.T, c leadersCase) {
		t.Run("without the flag", func(t *testing.T) { c.play(t, s, false, expectTwoLeaders) })
		t.Run("with the flag", func(t *testing.T) { c.play(t, s, true, expectOneLeader) })
	})
}

// play freezes and thaws a leader, and has expect judge that and tell the rest.
func (c leadersCase) play(t *testing.T, s *stage, guarded bool, expect func(context.Context, *election) error) {
	must(t, retake(func(err error) { t.Log(err) }, func() error {
		namespace, err := s.newNamespace(t.Context())
		must(t, err)
		old, successor := c.topology(t, s, namespace, leaderFlags(namespace, guarded))
		e, err := s.newElection(namespace, c.workload, old, successor)
		must(t, err)
		defer e.stop()
		if err := e.freezeLeader(t.Context(), narrate(t)); err != nil {
			return err
		}
		t.Logf("%d late writes, %d refused", len(e.lateWrites()), refusals(e.old))
		return expect(t.Context(), e)
	}))
}

func expectTwoLeaders(_ context.Context, e *election) error {
	if len(e.lateWrites()) == 0 || refusals(e.old) > 0 {
		return fmt.Errorf("pawl stopped the old leader without being asked to:\n%s", e.old.Log())
	}
	return nil
}

// expectOneLeader goes on until the old leader has restarted, with the same credential, and leads again.
func expectOneLeader(ctx context.Context, e *election) error {
	if late := e.lateWrites(); len(late) > 0 {
		return fmt.Errorf("the successor first wrote at %s, and the old leader then made these writes: %v", e.succeeded, late)
	}
	refused := refusals(e.old)
	if err := e.old.start(); err != nil {
		return err
	}
	if err := e.awaitWrite(ctx, e.successor); err != nil {
		return err
	}
	if refusals(e.successor) > 0 {
		return fmt.Errorf("the successor was refused:\n%s", e.successor.Log())
	}
	e.successor.stop()
	if err := e.awaitWrite(ctx, e.old); err != nil {
		return err
	}
	if refusals(e.old) > refused {
		return fmt.Errorf("the old leader was refused after its restart:\n%s", e.old.Log())
	}
	return nil
}

func TestTheDemoShowsTwoLeadersAndThenOne(t *testing.T) {
	t.Parallel()
	expectStory(t, twoLeaders, `Without the flag.*is thawed.*TWO LEADERS: operator-a made [1-9]\d* writes`+
		`.*With it: pawl run --leader-lease=.*is thawed.*one leader: operator-a made no write[^\n]*pawl refused [1-9]`)
}
