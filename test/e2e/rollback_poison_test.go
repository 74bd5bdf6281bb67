package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// Two apiservers go on running through a restore that loses only creates; then one is restarted, and later one is added
// on another history.
func TestRollbackAmongSeveralApiservers(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	if t.Run("one stays poisoned", func(t *testing.T) { poisonOne(t, c) }) {
		t.Run("one has another history", func(t *testing.T) { diverge(t, c) })
	}
}

// kubernetes#95958.
func poisonOne(t *testing.T, c *cluster.Cluster) {
	stale, restarted, namespace := c.APIServers[0], c.APIServers[1], newNamespace(t, c)
	balanced := func() []cluster.Endpoint { return []cluster.Endpoint{balance(t, c.Endpoints()...).Endpoint} }
	fencing := map[string]*guarded{
		"named":                       startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()}),
		"balanced":                    startGuarded(t, pawltest.Options{Upstreams: balanced()}),
		"balanced with a certificate": startGuarded(t, pawltest.Options{Upstreams: balanced(), As: c.CA.Client("pawl", "system:masters")}),
	}
	resyncing := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--on-rollback=resync"}})
	observing := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--mode=observe"}})
	stranded := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1]})

	direct := configMapShelf(stale.Endpoint, namespace)
	direct.create(t, "kept")
	snapshot := snapshotOf(t, c.Etcd)
	direct.create(t, "lost-1", "lost-2")
	informers := map[*guarded]*follower{}
	for _, p := range []*guarded{fencing["named"], fencing["balanced"], fencing["balanced with a certificate"], resyncing, observing, stranded} {
		informers[p] = configMapShelf(p.Endpoint, namespace).follow(t)
	}
	present, err := c.Etcd.Revision(t.Context())
	must(t, err)
	restoreUnderRunning(t, c, snapshot, present)
	restored := time.Now()

	// No client asks for anything: the background check alone must notice.
	for p := range informers {
		incident := p.wantIncidents(t, 1)
		wantSame(t, "the losses", map[string]string{"lost-1": "vanished", "lost-2": "vanished"}, fatesIn(incident, namespace))
		t.Logf("noticed after %s: %s", incident.GetOpened().AsTime().Sub(restored), incident.GetEvidence().GetDescription())
	}
	t.Run("the commands", func(t *testing.T) { readAndAcknowledge(t, fencing["named"], namespace, c) })
	t.Run("observe mode", func(t *testing.T) { observeAnIncident(t, observing, namespace) })
	t.Run("allow poisoned", func(t *testing.T) { allowPoison(t, stranded, namespace) })
	fencing["balanced"].ack(t, fencing["balanced"].wantIncidents(t, 1), false)
	fencing["balanced with a certificate"].ack(t, fencing["balanced with a certificate"].wantIncidents(t, 1), false)

	// Now the poisoned apiserver's lists are at a current revision, and only the lost objects give it away.
	must(t, restarted.Restart(t.Context()))
	overtake(t, c.Etcd, present)
	storage := configMapShelf(restarted.Endpoint, namespace)
	storage.create(t, "new")
	eventually(t, func(ctx context.Context) error {
		if listed, err := direct.contents(ctx, "0"); listed["lost-1"] == "" || listed["new"] == "" {
			return errors.Join(err, fmt.Errorf("the apiserver that kept running does not mix both histories: %v", listed))
		}
		return nil
	})
	fencing["resyncing"] = resyncing
	concurrently(t, fencing, func(t *testing.T, p *guarded) {
		informers[p].awaitEqual(t, storage)
		wantOnly(t, p, storage, namespace)
		p.awaitChecks(t)
		p.wantIncidents(t, 1)
	})

	must(t, stale.Restart(t.Context()))
	informers[stranded].awaitEqual(t, storage)
	stranded.wantIncidents(t, 1)
	eventually(t, func(context.Context) error {
		if poisoned := fencing["named"].domain(t, ledger.CoreDomain).GetPoisoned(); len(poisoned) > 0 {
			return fmt.Errorf("%q still count as poisoned", poisoned)
		}
		return nil
	})
}

// wantOnly lists on many new connections, and wants one history every time.
func wantOnly(t *testing.T, p *guarded, storage shelf, namespace string) {
	t.Helper()
	want, err := storage.contents(t.Context(), "")
	must(t, err)
	for i := range 8 {
		got, err := configMapShelf(p.Endpoint, namespace).contents(t.Context(), []string{"", "0"}[i%2])
		must(t, err)
		wantSame(t, "a list through pawl", want, got)
	}
}

func readAndAcknowledge(t *testing.T, p *guarded, namespace string, c *cluster.Cluster) {
	adminWant(t, p.Pawl, "incidents show 1", "the core APIs went back", namespace+"/lost-1", "vanished", c.APIServers[0].URL, "pawl incidents ack 1", "admin")
	adminWant(t, p.Pawl, "incidents export 1", `"name": "lost-2"`)
	adminWantMetrics(t, p.Pawl, `pawl_incident_open{domain="core"} 1`)
	must(t, lacking(p.Log(), "level=ERROR", "incident=1"))
	health := healthpb.NewHealthClient(adminDial(t, p.Pawl, insecure.NewCredentials()))
	for service, want := range map[string]healthpb.HealthCheckResponse_ServingStatus{
		"": healthpb.HealthCheckResponse_SERVING, ledger.CoreDomain: healthpb.HealthCheckResponse_NOT_SERVING,
	} {
		eventually(t, func(ctx context.Context) error {
			if got, err := health.Check(ctx, &healthpb.HealthCheckRequest{Service: service}); got.GetStatus() != want {
				return errors.Join(err, fmt.Errorf("service %q is %s", service, got.GetStatus()))
			}
			return nil
		})
	}
	// The fence answers only after authentication.
	for as, want := range map[*cluster.Credential]int{{Token: "wrong"}: http.StatusUnauthorized, &cluster.Anonymous: http.StatusForbidden} {
		if answer := connect(t, p.Endpoint, *as).do(t, rawRequest{path: configMapsIn(namespace) + "/kept"}); answer.code != want {
			t.Errorf("got %s, want %d", answer, want)
		}
	}
	if _, err := p.Ask(t.Context(), "incidents", "ack", "2"); err == nil {
		t.Error("an unknown incident was acknowledged")
	}
	adminWant(t, p.Pawl, "incidents ack 1", "acknowledged")
	adminWant(t, p.Pawl, "incidents ack 1", "already")
	if core := p.domain(t, ledger.CoreDomain); core.GetEpoch() != 1 || !slices.Equal(core.GetPoisoned(), slices.Sorted(slices.Values(c.URLs()))) {
		t.Errorf("after two acknowledgements the domain is %v", core)
	}
}

func observeAnIncident(t *testing.T, p *guarded, namespace string) {
	list := rawRequest{path: configMapsIn(namespace)}
	connect(t, p.Endpoint, cluster.Admin).succeed(t, list)
	p.awaitFinding(t, cluster.Admin, findings.Rollback, happened)
	result, err := pawltest.Run(t.Context(), nil, "mode", "enforce", "--state-dir="+p.StateDir)
	must(t, err)
	must(t, lacking(result.Stderr, "ncident 1"))
	if result.ExitCode == 0 {
		want503(t, p.Endpoint, list, "incident 1")
	}
	adminWant(t, p.Pawl, "mode observe")
	connect(t, p.Endpoint, cluster.Admin).succeed(t, list)
}

func allowPoison(t *testing.T, p *guarded, namespace string) {
	incident, list := p.wantIncidents(t, 1), rawRequest{path: configMapsIn(namespace)}
	must(t, lacking(p.ack(t, incident, false), "no apiserver is clean", "--allow-poisoned"))
	wantPoisonRefused(t, p.Endpoint, list.path)
	must(t, lacking(p.ack(t, incident, true), "may show lost objects"))
	connect(t, p.Endpoint, cluster.Admin).succeed(t, list)
	if p.domain(t, ledger.CoreDomain).GetUnprotected() == "" {
		t.Error("the status does not say that the domain is unprotected")
	}
}

// etcd#13766: two apiservers on two copies of one snapshot, written differently.
func diverge(t *testing.T, c *cluster.Cluster) {
	first, namespace := c.APIServers[0], newNamespace(t, c)
	c.APIServers[1].Kill()
	copied, err := c.AddEtcd(t.Context(), cluster.EtcdOptions{Snapshot: snapshotOf(t, c.Etcd)})
	must(t, err)
	second, err := c.AddAPIServer(t.Context(), cluster.APIServerOptions{Etcd: copied})
	must(t, err)
	sides := map[string]shelf{first.URL: configMapShelf(first.Endpoint, namespace), second.URL: configMapShelf(second.Endpoint, namespace)}
	sides[first.URL].create(t, "first-1", "first-2", "first-3")
	sides[second.URL].create(t, "second-1")

	concurrently(t, map[string][]string{"with the heartbeat": {"--heartbeat=default/pawl"}, "without the heartbeat": nil}, func(t *testing.T, flags []string) {
		p := startGuarded(t, pawltest.Options{Upstreams: []cluster.Endpoint{first.Endpoint, second.Endpoint}, Flags: flags})
		// It may already be fenced.
		connect(t, p.Endpoint, cluster.Admin).do(t, rawRequest{path: configMapsIn(namespace)})
		incident := p.wantIncidents(t, 1)
		t.Log(incident.GetEvidence().GetDescription())
		p.ack(t, incident, false)
		for range 2 {
			wantOnly(t, p, sides[incident.GetEvidence().GetUpstream()], namespace)
			p.awaitChecks(t)
		}
		if poisoned := p.wantIncidents(t, 1).GetPoisoned(); len(poisoned) != 1 || poisoned[0] == incident.GetEvidence().GetUpstream() {
			t.Errorf("the incident names %q as holding the other history", poisoned)
		}
	})
}
