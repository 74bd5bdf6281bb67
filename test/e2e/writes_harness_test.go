package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// A short Lease, in seconds, is the shortest that pawl protects. A long one outlasts any test on any machine.
const shortLease, longLease = 3, 600

// A candidate is a pod that elects by hand on one connection, so that a test decides when it renews and hangs up.
type candidate struct {
	*kubernetes.Clientset
	name, namespace string
	as              cluster.Credential
	connection      rawClient
}

func newCandidate(tb testing.TB, c *cluster.Cluster, through cluster.Endpoint, namespace, name string) candidate {
	tb.Helper()
	as, err := c.Pod(tb.Context(), namespace, name)
	must(tb, err)
	grant(tb, c, as, allRights)
	return candidate{name: name, namespace: namespace, as: as}.through(tb, through)
}

// through returns the same process on a further connection.
func (k candidate) through(tb testing.TB, to cluster.Endpoint) candidate {
	tb.Helper()
	var err error
	k.connection = connect(tb, to, k.as)
	k.Clientset, err = kubernetes.NewForConfigAndClient(to.Config(k.as), k.connection.client)
	must(tb, err)
	return k
}

// set writes a Lease as an elector does, after reading it.
func (k candidate) set(ctx context.Context, name, holder string, seconds int32) error {
	leases, now := k.CoordinationV1().Leases(k.namespace), metav1.NowMicro()
	spec := coordinationv1.LeaseSpec{HolderIdentity: &holder, AcquireTime: &now, RenewTime: &now}
	if seconds != 0 {
		spec.LeaseDurationSeconds = &seconds
	}
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	if before := lease.Spec.HolderIdentity; before != nil && *before == holder {
		spec.AcquireTime = lease.Spec.AcquireTime
	}
	lease.Spec = spec
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// lead takes or renews the Lease "leader".
func (k candidate) lead(ctx context.Context, seconds int32) error {
	return k.set(ctx, "leader", k.name, seconds)
}

func (k candidate) release(ctx context.Context) error { return k.set(ctx, "leader", "", 1) }

// lapse leads, and then does nothing until a successor may.
func (k candidate) lapse(t *testing.T) {
	t.Helper()
	must(t, k.lead(t.Context(), shortLease))
	time.Sleep(shortLease * time.Second)
}

func (k candidate) write(ctx context.Context) error {
	_, err := k.CoreV1().ConfigMaps(k.namespace).Create(ctx,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: k.name + "-", Labels: map[string]string{"by": k.name}}}, metav1.CreateOptions{})
	return err
}

// wantWritten counts what storage holds of the candidate's writes.
func (k candidate) wantWritten(t *testing.T, want int) {
	t.Helper()
	stored, err := k.CoreV1().ConfigMaps(k.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "by=" + k.name})
	if must(t, err); len(stored.Items) != want {
		t.Errorf("storage has %d writes by %s, want %d", len(stored.Items), k.name, want)
	}
}

func (g *guarded) session(t *testing.T, as cluster.Credential) *pawlv1.Session {
	t.Helper()
	list, err := g.admin.ListSessions(adminContext(t, g.Owner), &pawlv1.ListSessionsRequest{User: as.User})
	must(t, err)
	if i := slices.IndexFunc(list.GetSessions(), func(s *pawlv1.Session) bool { return s.GetUser() == as.User }); i >= 0 {
		return list.GetSessions()[i]
	}
	return nil
}

// awaitCount waits until one of a user's counts is above zero.
func (g *guarded) awaitCount(t *testing.T, as cluster.Credential, count func(*pawlv1.WriteCounts) uint64) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if counts := g.session(t, as).GetWrites(); count(counts) == 0 {
			return fmt.Errorf("the counts of %s are %v", as.User, counts)
		}
		return nil
	})
}

// A gate is a slow apiserver: it holds one request of a kind, before or after the real one has processed it.
type gate struct {
	next atomic.Pointer[heldRequest]
	// leaseReads counts the gets of Leases that have been answered.
	leaseReads atomic.Int64
}

type heldRequest struct {
	method  string
	commits bool
	arrived chan struct{}
	opened  chan struct{}
	open    func()
}

// startGated runs a pawl behind a gate.
func startGated(t *testing.T, c *cluster.Cluster, flags ...string) (*guarded, *gate) {
	t.Helper()
	g := &gate{}
	slow := c.Intercept(c.APIServers[0].Endpoint, g.serve)
	return startGuarded(t, pawltest.Options{Upstreams: []cluster.Endpoint{slow.Endpoint}, Flags: flags}), g
}

// hold sends a request in the background, and returns once it is held. Its result comes on the channel.
func (g *gate) hold(t *testing.T, method string, commits bool, send func(context.Context) error) (open func(), result <-chan error) {
	t.Helper()
	held := &heldRequest{method: method, commits: commits, arrived: make(chan struct{}), opened: make(chan struct{})}
	held.open = sync.OnceFunc(func() { close(held.opened) })
	t.Cleanup(held.open)
	g.next.Store(held)
	result = inBackground(t, send)
	select {
	case <-held.arrived:
	case err := <-result:
		t.Fatalf("the request was not held, and ended with %v", err)
	}
	return held.open, result
}

func (g *gate) serve(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	held, inNamespace := g.next.Load(), namespacedPath.FindStringSubmatch(r.URL.Path)
	if held == nil || inNamespace == nil || r.Method != held.method || !g.next.CompareAndSwap(held, nil) {
		if forward.ServeHTTP(w, r); inNamespace != nil && inNamespace[1] == "leases" && r.Method == http.MethodGet {
			g.leaseReads.Add(1)
		}
		return
	}
	answer := httptest.NewRecorder()
	if held.commits {
		forward.ServeHTTP(answer, r)
	}
	close(held.arrived)
	select {
	case <-r.Context().Done():
		return
	case <-held.opened:
	}
	if !held.commits {
		forward.ServeHTTP(answer, r)
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

var namespacedPath = regexp.MustCompile(`/namespaces/test-[^/]+/([^/]+)`)

func inBackground(t *testing.T, send func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- send(t.Context()) }()
	return result
}
