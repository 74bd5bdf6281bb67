package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/util/cert"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

var (
	adminMayRead   = rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/pawl/status"}}
	adminMayChange = rbacv1.PolicyRule{Verbs: []string{"post"}, NonResourceURLs: []string{"/pawl/admin"}}
)

func adminDial(t *testing.T, p *pawltest.Pawl, transport credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(p.GRPCAddr, grpc.WithTransportCredentials(transport))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func adminContext(t *testing.T, as cluster.Credential) context.Context {
	if as.Token == "" {
		return t.Context()
	}
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+as.Token)
}

// adminWant runs a command against p until it succeeds and prints all that is wanted.
func adminWant(t *testing.T, p *pawltest.Pawl, command string, wanted ...string) (output string) {
	t.Helper()
	eventually(t, func(ctx context.Context) (err error) {
		if output, err = p.Ask(ctx, strings.Fields(command)...); err != nil {
			return err
		}
		return lacking(output, wanted...)
	})
	return output
}

func adminWantMetrics(t *testing.T, p *pawltest.Pawl, wanted ...string) (metrics string) {
	t.Helper()
	eventually(t, func(ctx context.Context) (err error) {
		if metrics, err = p.Scrape(ctx, "/metrics"); err != nil {
			return err
		}
		return lacking(metrics, wanted...)
	})
	return metrics
}

func TestAdminCallsNeedTheirRights(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	p := startPawl(t, c.Endpoints())
	roots, err := cert.NewPoolFromBytes(p.CA)
	must(t, err)
	client := pawlv1.NewStatusServiceClient(adminDial(t, p, credentials.NewTLS(&tls.Config{RootCAs: roots})))
	reader := newUser(t, c, adminMayRead)
	for name, tc := range map[string]struct {
		as           cluster.Credential
		read, change codes.Code
	}{
		"no token":  {cluster.Anonymous, codes.Unauthenticated, codes.Unauthenticated},
		"bad token": {cluster.Credential{Token: "bad"}, codes.Unauthenticated, codes.Unauthenticated},
		"no rights": {newUser(t, c), codes.PermissionDenied, codes.PermissionDenied},
		"reader":    {reader, codes.OK, codes.PermissionDenied},
		"operator":  {newUser(t, c, adminMayRead, adminMayChange), codes.OK, codes.OK},
		"owner":     {p.Owner, codes.OK, codes.OK},
	} {
		_, readErr := client.GetStatus(adminContext(t, tc.as), nil)
		_, changeErr := client.SetMode(adminContext(t, tc.as), &pawlv1.SetModeRequest{Mode: pawlv1.Mode_MODE_ENFORCE})
		if status.Code(readErr) != tc.read || status.Code(changeErr) != tc.change {
			t.Errorf("%s: got %v and %v, want %v and %v", name, readErr, changeErr, tc.read, tc.change)
		}
	}

	reflection, err := reflectionpb.NewServerReflectionClient(adminDial(t, p, insecure.NewCredentials())).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, reflection.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	services, err := reflection.Recv()
	must(t, err)
	must(t, lacking(services.String(), "pawl.v1.StatusService", "grpc.health.v1.Health"))

	u := newCLIUser(t, c.APIServers[0].Endpoint)
	must(t, c.APIServers[0].WriteKubeconfig(u.kubeconfig, reader))
	wantOutput(t, u.pawl(t, "status", "--server", p.GRPCAddr), 0, "Status: healthy")
	wantOutput(t, u.pawl(t, "status", "--server", "https://"+p.GRPCAddr, "--kubeconfig", p.OwnerKubeconfig), 0, "Status: healthy")
	wantOutput(t, u.pawl(t, "mode", "observe", "--server", p.GRPCAddr), 1, `needs "post" on the non-resource URL /pawl/admin`)
	wantOutput(t, u.pawl(t, "status", "--server", p.MetricsAddr), 1, "--grpc-listen")
}

func TestAdminShowsWhatPawlObservesAndThenDoes(t *testing.T) {
	c := borrowCluster(t)
	lagging, s, user := c.APIServers[1], newSubject(t, c, 0), newUser(t, c, allRights)
	p := startPawl(t, []cluster.Endpoint{lagging.Endpoint}, "--observe-user="+user.User, "--cache=none", "--log-level=debug", "--log-format=json")
	events := newCLIUser(t, p.Endpoint).start(t, "TYPE", "events", "--state-dir", p.StateDir)
	s.leaveBehind(t, lagging)
	wantStep := func(want int) {
		t.Helper()
		list := rawRequest{path: s.collection + "?resourceVersion=0", header: http.Header{"User-Agent": {"operator\u009b2J\xff"}}}
		if got, err := readStep(t.Context(), connect(t, p.Endpoint, user), list); got != want {
			t.Fatalf("read step %d (%v), want %d", got, err, want)
		}
	}

	connect(t, p.Endpoint, user).succeed(t, post(s.collection, `{"metadata": {"name": "raises-the-floor"}}`))
	wantStep(staleStep)
	adminWant(t, p, "sessions", user.User+" observe 1 0 1 1 1 ", `operator\u009b2J`)
	adminWant(t, p, "mode inherit --user "+user.User, "Mode: enforce")
	wantStep(trueStep)

	connect(t, p.Endpoint, cluster.Anonymous).do(t, rawRequest{path: s.collection + "?limit=step-1-end"})
	outputs := []string{
		adminWant(t, p, "status", "Status: healthy", "of which 1 upgraded", "1 would have been upgraded, 1 seen to be stale", lagging.URL+" v1."),
		adminWant(t, p, "status -o yaml", "serving: true"),
		adminWant(t, p, "sessions -o json --user-agent operator", `"resource": "configmaps"`, `"upgraded": "1"`),
		adminWantMetrics(t, p, "pawl_stale_reads_total 1", "pawl_would_upgrade_reads_total 1", "pawl_sessions ",
			`pawl_requests_total{code="200",served="upgraded",verb="list"} 1`, `pawl_request_duration_seconds_count{served="forwarded",verb="create"} 1`),
	}
	adminWant(t, p, "sessions --user nobody", "No sessions found.")
	for _, event := range []string{"StaleRead", "ModeChanged", "ReadUpgraded"} {
		awaitLog(t, events, event)
	}
	if events.Terminate(time.Minute); events.ExitCode() != 0 {
		t.Errorf("an interrupted pawl events exits with %d", events.ExitCode())
	}

	for _, output := range append(outputs, events.Log(), p.Log()) {
		if slices.ContainsFunc([]string{user.Token, p.Owner.Token, cluster.Admin.Token, "step-", "\u009b"}, func(s string) bool { return strings.Contains(output, s) }) {
			t.Errorf("a token, an object's content or a terminal escape is in:\n%s", output)
		}
	}
	for line := range strings.Lines(p.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log has a line that is not JSON: %s", line)
		}
	}
}

func TestAdminShowsLagAndWhatIsUnprotected(t *testing.T) {
	c := borrowCluster(t)
	first, s := c.APIServers[0], newSubject(t, c, 0)
	reader, watcher := newUser(t, c, allRights), newUser(t, c, cluster.Rule("watch", "", "configmaps"))
	p := pawltest.New(t, pawltest.Options{Upstreams: c.Endpoints(), As: newUser(t, c), Flags: []string{"--cache=none"}})
	adminWant(t, p, "status", "Status: healthy")
	events := newCLIUser(t, p.Endpoint).start(t, "TYPE", "events", "--state-dir", p.StateDir)

	watch, err := connect(t, p.Endpoint, reader).open(t.Context(), rawRequest{path: s.collection + "?watch=true"})
	must(t, err)
	defer watch.Body.Close()
	awaitLog(t, events, "a watch of configmaps by "+reader.User) // While it is still open.
	first.Relay.Hold()
	connect(t, c.APIServers[1].Endpoint, cluster.Admin).succeed(t, stepPatch(s.path, 1))
	awaitLog(t, events, "a watch of configmaps moved from "+first.URL+" (lagging)")
	adminWantMetrics(t, p, `pawl_feed_moves_total{reason="lagging"}`, fmt.Sprintf(`pawl_resource_lag_seconds{resource="configmaps",upstream=%q}`, first.URL))
	adminWant(t, p, "status", "LAGGING UPSTREAM LAG configmaps "+first.URL, "MOVES lagging", "MISSING PERMISSION")

	_, err = readStep(t.Context(), connect(t, p.Endpoint, watcher), rawRequest{path: s.collection + "?watch=true&resourceVersion=0"})
	must(t, err)
	adminWant(t, p, "status", "configmaps no-list-right (requests: 1)")
	adminWantMetrics(t, p, `pawl_unprotected_requests_total{reason="no-list-right",resource="configmaps"} 1`)
}

func TestAdminHealthFollowsTheUpstreams(t *testing.T) {
	c := borrowCluster(t)
	p := startPawl(t, c.Endpoints())
	watch, err := healthpb.NewHealthClient(adminDial(t, p, insecure.NewCredentials())).Watch(t.Context(), nil)
	must(t, err)
	await := func(want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		for {
			got, err := watch.Recv()
			if must(t, err); got.GetStatus() == want {
				return
			}
		}
	}
	await(healthpb.HealthCheckResponse_SERVING)

	for _, s := range c.APIServers {
		s.Relay.Partition()
	}
	lost := time.Now()
	if await(healthpb.HealthCheckResponse_NOT_SERVING); time.Since(lost) > 15*time.Second {
		t.Errorf("health took %v to fail", time.Since(lost))
	}
	_, liveErr := p.Scrape(t.Context(), "/livez")
	if _, readyErr := p.Scrape(t.Context(), "/readyz"); liveErr != nil || readyErr == nil {
		t.Errorf("/livez gives %v and /readyz %v; want only the second to fail", liveErr, readyErr)
	}
	u := newCLIUser(t, p.Endpoint)
	wantOutput(t, u.pawl(t, "status", "--state-dir", p.StateDir), 1, "not healthy: it can reach no healthy upstream")
	adminWantMetrics(t, p, fmt.Sprintf("pawl_upstream_healthy{upstream=%q} 0", c.APIServers[0].URL))
	events := u.start(t, `"type":"UpstreamUnhealthy"`, "events", "-o", "json", "--state-dir", p.StateDir)

	must(t, c.Heal(t.Context()))
	await(healthpb.HealthCheckResponse_SERVING)
	awaitLog(t, events, "UpstreamHealthy")

	p.Signal(syscall.SIGTERM)
	await(healthpb.HealthCheckResponse_NOT_SERVING)
	if <-p.Exited(); p.ExitCode() != 0 {
		t.Errorf("pawl exits with %d after SIGTERM", p.ExitCode())
	}
}
