package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// A person follows one restore from the first sign of it to the acknowledgement.
func TestAdminIncidentFromStartToFinish(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	u, operator := newCLIUser(t, c.APIServers[0].Endpoint), newUser(t, c, adminMayRead, adminMayChange)
	snapshot, err := c.Etcd.Snapshot(t.Context())
	must(t, err)

	p := startPawl(t, c.Endpoints(), "--cache=configmaps", "--authorization-ttl=200ms")
	ask := func(args ...string) pawltest.Result { return u.pawl(t, append(args, "--state-dir", p.StateDir)...) }
	client, lost := connect(t, p.Endpoint, cluster.Admin), configMapsIn("default")+"/lost"
	client.succeed(t, post(configMapsIn("default"), `{"metadata": {"name": "lost"}, "data": {"key": "precious"}}`))
	eventually(t, func(ctx context.Context) error {
		answer, err := client.ok(ctx, rawRequest{path: configMapsIn("default") + "?resourceVersion=0"})
		return errors.Join(err, lacking(answer.header.Get("Pawl-Read"), "cache"))
	})
	adminWant(t, p, "status", "CACHED", "configmaps <all>", "core <none>")
	wantOutput(t, ask("incidents", "list", "-o", "json"), 0, `{ "incidents": [] }`)
	adminWant(t, p, "mode observe")
	events := u.start(t, "TYPE", "events", "--state-dir", p.StateDir)

	c.APIServers[0].Kill()
	must(t, c.Etcd.Restore(t.Context(), snapshot))
	must(t, c.RestartAPIServers(t.Context()))
	awaitLog(t, events, "IncidentOpened")
	awaitLog(t, events, "IncidentSurveyed")
	wantHealth := func(service string, want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		health := healthpb.NewHealthClient(adminDial(t, p, insecure.NewCredentials()))
		eventually(t, func(ctx context.Context) error {
			got, err := health.Check(ctx, &healthpb.HealthCheckRequest{Service: service})
			if err == nil && got.GetStatus() != want {
				err = fmt.Errorf("the health of %q is %v, want %v", service, got.GetStatus(), want)
			}
			return err
		})
	}
	wantHealth("", healthpb.HealthCheckResponse_SERVING)
	wantHealth("core", healthpb.HealthCheckResponse_NOT_SERVING)
	adminWantMetrics(t, p, `pawl_incident_open{domain="core"} 1`, `pawl_incidents_total{domain="core"} 1`)
	wantOutput(t, ask("status"), 1, "incident 1 is open")
	wantOutput(t, ask("incidents", "list"), 0, "1 core open")
	wantOutput(t, ask("incidents", "show", "1"), 0, "Objects that vanished", "configmaps default/lost", "pawl incidents ack 1")
	wantOutput(t, ask("incidents", "export", "1"), 0, `"fate": "vanished"`)

	wantOutput(t, ask("mode", "enforce"), 0, "warning: incident 1 is open", "Mode: enforce")
	if answer := client.do(t, rawRequest{path: lost}); answer.code != http.StatusServiceUnavailable {
		t.Errorf("after the warning a read gets %s, want the fence", answer)
	}

	refused := ask("incidents", "export", "1", "--manifests", "--token", operator.Token)
	if wantOutput(t, refused, 1, "you may not get"); refused.Stdout != "" {
		t.Errorf("a user who may not get ConfigMaps was shown %s", refused.Stdout)
	}
	grant(t, c, operator, cluster.Rule("get", "", "configmaps"))
	exported := adminWant(t, p, "incidents export 1 --manifests --token "+operator.Token, "key: precious")
	must(t, os.WriteFile(u.path("lost.yaml"), []byte(exported), 0o600))
	if output, err := process.Command(t.Context(), u.kubectl, "--kubeconfig", u.kubeconfig, "apply", "-f", u.path("lost.yaml")).CombinedOutput(); err != nil {
		t.Fatalf("kubectl apply: %v: %s", err, output)
	}

	wantOutput(t, ask("incidents", "ack", "--all", "--token", operator.Token), 0, "Incident 1 acknowledged")
	awaitLog(t, events, "IncidentAcknowledged")
	wantHealth("core", healthpb.HealthCheckResponse_SERVING)
	must(t, lacking(string(client.succeed(t, rawRequest{path: lost}).body), "precious"))

	p.Stop()
	wantOutput(t, ask("incidents", "show", "1"), 0, "default/lost", "acknowledged by")
}
