package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/aggregated"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// listed looks for a ConfigMap in a quorum list.
func listed(ctx context.Context, from cluster.Endpoint, name string) error {
	list, err := from.Client(cluster.Admin).CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{})
	if err == nil && !slices.ContainsFunc(list.Items, func(item corev1.ConfigMap) bool { return item.Name == name }) {
		err = fmt.Errorf("the list at revision %s lacks %s", list.ResourceVersion, name)
	}
	return err
}

func awaitGone(t *testing.T, get func(context.Context) error) {
	t.Helper()
	check(t, process.Poll(t.Context(), func(ctx context.Context) error {
		if err := get(ctx); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("want not found"), err)
		}
		return nil
	}))
}

// hangs reports whether a request gets no answer for a while.
func hangs(t *testing.T, request func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	return errors.Is(request(ctx), context.DeadlineExceeded)
}

func TestOtherControlPlanes(t *testing.T) {
	c := cluster.New(t, cluster.Options{APIServers: 2, KMS: true, Apart: []schema.GroupResource{cluster.Events, cluster.Leases}})
	create(t, c.APIServers[0].Endpoint, "first")
	t.Run("quorum lists trail and catch up", func(t *testing.T) { listsTrail(t, c) })
	t.Run("a starved user alone is not served", func(t *testing.T) { userStarves(t, c) })
	t.Run("credentials expire and lose their rights", func(t *testing.T) { credentialsEnd(t, c) })
	t.Run("an aggregated get falls back to the global namespace", func(t *testing.T) { getFallsBack(t, c) })
	t.Run("only Secrets fail without the KMS plugin", func(t *testing.T) { secretsFail(t, c) })
	t.Run("each etcd freezes and goes back alone", func(t *testing.T) { etcdsAreApart(t, c) })
}

func listsTrail(t *testing.T, c *cluster.Cluster) {
	writer, reader := c.APIServers[0], c.APIServers[1]
	defer reader.Relay.Heal()
	reader.Relay.Trail(time.Second)
	attempt := 0
	// A poll may come between a write and its list.
	check(t, process.Poll(t.Context(), func(ctx context.Context) error {
		attempt++
		name := fmt.Sprint("late-", attempt)
		create(t, writer.Endpoint, name)
		check(t, get(ctx, reader.Endpoint, cluster.Admin, name, ""))
		late := listed(ctx, reader.Endpoint, name)
		check(t, process.Poll(t.Context(), func(ctx context.Context) error { return listed(ctx, reader.Endpoint, name) }))
		if late == nil {
			return errors.New("the list was not late")
		}
		t.Logf("at attempt %d, %v", attempt, late)
		return nil
	}))
	create(t, reader.Endpoint, "own")
	check(t, listed(t.Context(), reader.Endpoint, "own"))
}

func userStarves(t *testing.T, c *cluster.Cluster) {
	server := c.APIServers[1]
	discover := func(ctx context.Context, as cluster.Credential) error {
		return server.Client(as).RESTClient().Get().AbsPath("/api").MaxRetries(0).Do(ctx).Error()
	}
	starved := func(ctx context.Context) error { return discover(ctx, cluster.User(1)) }
	for overflow, suffers := range map[cluster.Overflow]func() bool{
		cluster.Reject: func() bool { return apierrors.IsTooManyRequests(starved(t.Context())) },
		cluster.Queue:  func() bool { return hangs(t, starved) },
	} {
		starvation, err := c.Starve(t.Context(), cluster.User(1), overflow)
		check(t, err)
		if !suffers() {
			t.Errorf("a full level did not %s the request", overflow)
		}
		check(t, discover(t.Context(), cluster.User(2)))
		check(t, starvation.End(t.Context()))
		check(t, starved(t.Context()))
	}
}

func credentialsEnd(t *testing.T, c *cluster.Cluster) {
	server, user := c.APIServers[1].Endpoint, cluster.User(3)
	if err := get(t.Context(), server, c.CA.ClientUntil(time.Now().Add(-time.Second), "expired"), "first", ""); !apierrors.IsUnauthorized(err) {
		t.Errorf("an expired certificate got %v, want unauthorized", err)
	}
	grant, err := c.Grant(t.Context(), user, "default", cluster.Rule("get", "", "configmaps"))
	check(t, err)
	check(t, c.Revoke(t.Context(), user, "default", grant))
	if err := get(t.Context(), server, user, "first", ""); !apierrors.IsForbidden(err) {
		t.Errorf("a revoked right got %v, want forbidden", err)
	}
}

func getFallsBack(t *testing.T, c *cluster.Cluster) {
	server := aggregated.New(t, c, aggregated.Options{Group: "fallback.example.com", GlobalNamespace: "kube-public"})
	widgets := c.APIServers[0].Dynamic(cluster.Admin).Resource(server.Widgets)
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(server.Widgets.GroupVersion().WithKind("Widget"))
	widget.SetName("a")
	global, err := widgets.Namespace("kube-public").Create(t.Context(), widget, metav1.CreateOptions{})
	check(t, err)
	got, err := widgets.Namespace("default").Get(t.Context(), "a", metav1.GetOptions{})
	check(t, err)
	if got.GetUID() != global.GetUID() || got.GetNamespace() != "default" {
		t.Errorf("got %v, want the global widget in the namespace default", got)
	}
}

func secretsFail(t *testing.T, c *cluster.Cluster) {
	reader, writer := c.APIServers[0], c.APIServers[1]
	write := func(through *cluster.APIServer, name string) {
		_, err := through.Client(cluster.Admin).CoreV1().Secrets("default").Create(t.Context(),
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		check(t, err)
	}
	read := func(ctx context.Context, name string) error {
		_, err := reader.Client(cluster.Admin).CoreV1().Secrets("default").Get(ctx, name, metav1.GetOptions{})
		return err
	}
	write(reader, "own")
	c.KMS.Stop()
	check(t, read(t.Context(), "own"))
	write(writer, "foreign")
	if err := read(t.Context(), "foreign"); !apierrors.IsInternalError(err) || !strings.Contains(err.Error(), "failed to decrypt DEK") {
		t.Errorf("got %v, want a failure to decrypt", err)
	}
	check(t, get(t.Context(), reader.Endpoint, cluster.Admin, "first", ""))
	check(t, c.KMS.Start())
	check(t, process.Poll(t.Context(), func(ctx context.Context) error { return read(ctx, "foreign") }))
}

func etcdsAreApart(t *testing.T, c *cluster.Cluster) {
	server := c.APIServers[0]
	client := server.Client(cluster.Admin)
	leases := client.CoordinationV1().Leases("default")
	getConfigMap := func(ctx context.Context) error { return get(ctx, server.Endpoint, cluster.Admin, "apart", "") }
	getLease := func(ctx context.Context) error {
		_, err := leases.Get(ctx, "apart", metav1.GetOptions{})
		return err
	}
	first, firstErr := c.Etcd.Snapshot(t.Context())
	second, secondErr := c.SecondEtcd.Snapshot(t.Context())
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "apart"}}, metav1.CreateOptions{})
	check(t, errors.Join(firstErr, secondErr, err))
	create(t, server.Endpoint, "apart")

	c.SecondEtcd.Freeze()
	listEvents := func(ctx context.Context) error {
		_, err := client.EventsV1().Events("default").List(ctx, metav1.ListOptions{})
		return err
	}
	if !hangs(t, getLease) || !hangs(t, listEvents) {
		t.Error("Leases or Events are served without their etcd")
	}
	check(t, getConfigMap(t.Context()))
	c.SecondEtcd.Thaw()

	check(t, c.Etcd.Restore(t.Context(), first))
	awaitGone(t, getConfigMap)
	check(t, getLease(t.Context()))

	create(t, server.Endpoint, "apart")
	check(t, c.SecondEtcd.Restore(t.Context(), second))
	awaitGone(t, getLease)
	check(t, getConfigMap(t.Context()))
}
