package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

const (
	accountSecrets = "/api/v1/namespaces/default/secrets"
	accountRoles   = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	accountApps    = "/apis/apps/v1/namespaces/default/"
	// Kubernetes limits the names of most objects to 253 bytes, but not those of roles.
	accountLongName = 600
)

var accountPasswords = []string{"the-old-password", "the-new-password"}

// An accountStory is one restore under a running apiserver, and the person who recovers from it.
type accountStory struct {
	c *cluster.Cluster
	u cliUser
	// full may do everything and has a heartbeat. bare has neither rights nor heartbeat.
	full, bare *guarded
	// reader may read pawl's status, and admin may also change pawl and get ConfigMaps.
	reader, admin cluster.Credential
	// The backup was taken between these times.
	backupBegan, backupEnded time.Time
}

func TestAccountIsTheChecklistOfARecovery(t *testing.T) {
	t.Parallel()
	s := &accountStory{c: cluster.New(t, cluster.Options{})}
	s.u = newCLIUser(t, s.c.APIServers[0].Endpoint)
	s.reader = newUser(t, s.c, adminMayRead, cluster.Rule("get", "", "configmaps"))
	s.admin = newUser(t, s.c, adminMayRead, adminMayChange, cluster.Rule("get", "", "configmaps"))
	s.full = startGuarded(t, pawltest.Options{Upstreams: s.c.Endpoints(), Flags: []string{"--heartbeat=default/pawl", "--rescue-secrets"}})
	s.bare = startGuarded(t, pawltest.Options{Upstreams: s.c.Endpoints(), As: newUser(t, s.c)})
	s.loseWork(t)
	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"what was lost and when", s.readTheAccount},
		{"content needs rights", s.readWithLesserRights},
		{"a pawl without rights", s.readTheBareAccount},
		{"a ledger cut to nothing", s.cutTheLedger},
		{"acknowledging too early", s.acknowledge},
		{"with the apiserver down", s.readWithoutAnApiserver},
		{"what is left to do", s.finish},
	} {
		if !t.Run(part.name, part.run) {
			return
		}
	}
}

func accountSecret(password string) string {
	applied := fmt.Sprintf(`{"stringData": {"password": %q}}`, password)
	return fmt.Sprintf(`{"metadata": {"name": "login", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": %q}},
		"stringData": {"password": %q}}`, applied, password)
}

func (s *accountStory) loseWork(t *testing.T) {
	direct, through := connect(t, s.c.APIServers[0].Endpoint, cluster.Admin), connect(t, s.full.Endpoint, cluster.Admin)
	configMaps := configMapsIn("default")
	direct.succeed(t, post(configMaps, `{"metadata": {"name": "settings"}, "data": {"mode": "slow", "same": "yes"}}`))
	direct.succeed(t, post(configMaps, `{"metadata": {"name": "retired"}}`))
	direct.succeed(t, post(configMaps, `{"metadata": {"name": "kept"}}`))
	direct.succeed(t, post(accountSecrets, accountSecret(accountPasswords[0])))
	informers := []*follower{configMapShelf(s.full.Endpoint, "").follow(t), configMapShelf(s.bare.Endpoint, "default").follow(t)}
	s.full.awaitChecks(t)

	s.backupBegan = time.Now()
	snapshot := snapshotOf(t, s.c.Etcd)
	s.backupEnded = time.Now()
	s.full.awaitChecks(t) // By now a heartbeat has followed the backup.

	direct.succeed(t, rawRequest{method: http.MethodPut, path: configMaps + "/settings", body: `{"metadata": {"name": "settings"}, "data": {"mode": "fast", "same": "yes"}}`})
	direct.succeed(t, rawRequest{method: http.MethodDelete, path: configMaps + "/retired"})
	direct.succeed(t, post(configMaps, `{"metadata": {"name": "notes"}}`))
	through.succeed(t, rawRequest{method: http.MethodPut, path: accountSecrets + "/login", body: accountSecret(accountPasswords[1])})
	for _, length := range []int{accountLongName, 5 * accountLongName} {
		through.succeed(t, post(accountRoles, fmt.Sprintf(`{"metadata": {"name": %q}}`, strings.Repeat("r", length))))
	}
	// These two never pass through pawl.
	const spec = `"spec": {"selector": {"matchLabels": {"a": "b"}},
		"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}}`
	var web metav1.PartialObjectMetadata
	must(t, json.Unmarshal(direct.succeed(t, post(accountApps+"deployments", `{"metadata": {"name": "web"}, `+spec+`}`)).body, &web))
	direct.succeed(t, post(accountApps+"replicasets", fmt.Sprintf(`{"metadata": {"name": "web-1", "ownerReferences":
		[{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": %q, "controller": true}]}, %s}`, web.UID, spec)))
	informers[0].awaitEqual(t, configMapShelf(s.c.APIServers[0].Endpoint, ""))
	informers[1].awaitEqual(t, configMapShelf(s.c.APIServers[0].Endpoint, "default"))
	s.bare.awaitChecks(t)

	restoreUnderRunning(t, s.c, snapshot, 0)
	s.full.wantIncidents(t, 1)
	s.bare.wantIncidents(t, 1)
}

func (s *accountStory) ask(t *testing.T, p *guarded, command string) pawltest.Result {
	t.Helper()
	return s.u.pawl(t, append(strings.Fields(command), "--state-dir", p.StateDir)...)
}

// account is what "show -o json" prints.
func (s *accountStory) account(t *testing.T, p *guarded, flags string) *pawlv1.Incident {
	t.Helper()
	account, shown := &pawlv1.Incident{}, s.ask(t, p, "incidents show 1 -o json "+flags)
	wantOutput(t, shown, 0)
	must(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(shown.Stdout), account))
	return account
}

func accountWantNone(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if lacking(text, word) == nil {
			t.Errorf("%q is in:\n%s", word, text)
		}
	}
}

// wantBackupWithin checks that the account's bounds are true, and returns how far apart they are.
func (s *accountStory) wantBackupWithin(t *testing.T, point *pawlv1.RestorePoint) time.Duration {
	t.Helper()
	after, before := point.GetAfter().GetTime().AsTime(), point.GetBefore().GetTime().AsTime()
	if point.GetAfter() == nil || after.After(s.backupEnded) || before.Before(s.backupBegan) {
		t.Errorf("the backup was taken between %s and %s, and the account has %v", s.backupBegan, s.backupEnded, point)
	}
	return before.Sub(after)
}

func (s *accountStory) readTheAccount(t *testing.T) {
	shown := adminWant(t, s.full.Pawl, "incidents show 1", "Rescue It is over", s.c.APIServers[0].URL+" still poisoned")
	must(t, lacking(shown,
		"configmaps default/notes last seen", "Deleted objects that came back (1) configmaps default/retired",
		`configmaps default/settings data.mode: was "fast", is now "slow" secrets default/login data.password: was (hidden), is now (hidden)`,
		"pawl has no record of some clusterroles.rbac.authorization.k8s.io",
		"Watched: configmaps Not watched", "deployments.apps,", "Processes that are still old (1)",
		"Restart the apiservers at "+s.c.APIServers[0].URL, "pawl incidents export 1 --manifests", "Delete or keep 1", "pawl incidents ack 1"))
	if _, below, _ := strings.Cut(shown, "\n  deployments.apps "); !strings.HasPrefix(strings.SplitN(below+"\n", "\n", 3)[1], "    replicasets.apps ") {
		t.Error("the ReplicaSet is not under its Deployment")
	}
	for _, password := range accountPasswords {
		accountWantNone(t, shown+s.ask(t, s.full, "incidents export 1").Stdout, password, base64.StdEncoding.EncodeToString([]byte(password)))
	}

	account := s.account(t, s.full, "")
	// The rescue would list it too, but only while an apiserver is poisoned. The survey's losses come first.
	list, err := s.full.admin.ListIncidents(adminContext(t, s.full.Owner), &pawlv1.ListIncidentsRequest{})
	must(t, err)
	surveyed := account.GetLosses()[:list.GetIncidents()[0].GetLossCount()]
	if !slices.ContainsFunc(surveyed, func(l *pawlv1.Loss) bool { return len(l.GetName()) == accountLongName && l.GetFate() == "vanished" }) {
		t.Errorf("the survey did not find the role with the long name: %v", surveyed)
	}
	point := account.GetRestorePoint()
	t.Logf("with a heartbeat the bounds are %s apart", s.wantBackupWithin(t, point))
	must(t, lacking(point.GetAfter().GetBasis()+point.GetBefore().GetBasis(), "survived", "heartbeat"))

	adminWantMetrics(t, s.full.Pawl, `pawl_rescue_running{domain="core"} 0`, fmt.Sprintf(`pawl_rescued_objects{domain="core"} %d`, account.GetRescue().GetSaved()))
	wantOutput(t, s.ask(t, s.full, "mode observe"), 0, "observing lifts its fence", "Mode: observe")
	accountWantNone(t, s.ask(t, s.full, "mode observe").Stderr, "warning")
	wantOutput(t, s.ask(t, s.full, "mode enforce"), 0, "Mode: enforce")
}

func (s *accountStory) readWithLesserRights(t *testing.T) {
	asReader := s.ask(t, s.full, "incidents show 1 --token "+s.reader.Token)
	wantOutput(t, asReader, 0, "default/settings", "The fields of 2 of the reverted objects", "/pawl/admin")
	accountWantNone(t, asReader.Stdout+s.account(t, s.full, "--token "+s.reader.Token).String(), "data.mode", `"fast`, "data.password")

	asAdmin := s.ask(t, s.full, "incidents show 1 --token "+s.admin.Token)
	wantOutput(t, asAdmin, 0, `data.mode: was "fast"`, "The fields of 1 of the reverted objects")
	accountWantNone(t, asAdmin.Stdout, "data.password")
}

func (s *accountStory) readTheBareAccount(t *testing.T) {
	adminWant(t, s.bare.Pawl, "incidents show 1", "It is over", "Watched in part: configmaps",
		"default/notes", "not checked now, no copy", "neither pawl nor you may get them", "/api/v1/configmaps?resourceVersion=0' > configmaps.json", "Save what pawl could not")
	s.wantBackupWithin(t, s.account(t, s.bare, "").GetRestorePoint())
	// What pawl may not get, the person who asks may.
	for _, loss := range s.account(t, s.bare, "--token "+s.reader.Token).GetLosses() {
		if loss.GetState() != "lost" {
			t.Errorf("with a token that may get it: %v", loss)
		}
	}
}

func (s *accountStory) cutTheLedger(t *testing.T) {
	s.bare.Stop()
	wantOutput(t, s.ask(t, s.bare, "incidents show 1"), 0, "default/notes", "This pawl is not running", "Watched in part: configmaps", "After 20")
	path := filepath.Join(s.bare.StateDir, "ledger.db")
	must(t, os.Truncate(path, 0))
	if err := s.bare.Restart(t.Context()); err == nil {
		t.Fatal("pawl serves, and has forgotten its fence")
	}
	must(t, lacking(s.bare.Log(), "the ledger "+path+" is corrupt"))
	wantOutput(t, s.ask(t, s.bare, "incidents list"), 1, path)
	if info, err := os.Stat(path); err != nil || info.Size() != 0 {
		t.Errorf("the file was not left alone: %v, %v", info, err)
	}
}

func (s *accountStory) acknowledge(t *testing.T) {
	acknowledged := s.ask(t, s.full, "incidents ack 1")
	wantOutput(t, acknowledged, 0, "Incident 1 acknowledged", "no apiserver is clean", "says that the rescue is over",
		"Still to do for incident 1", "Restart the apiservers at", "Put back", "pawl incidents release 1")
	accountWantNone(t, acknowledged.Stdout, "pawl incidents ack 1")
	wantOutput(t, s.ask(t, s.full, "status"), 1, "every upstream that answers is poisoned", "pawl incidents show 1", "OLD PROCESS")
	wantOutput(t, s.ask(t, s.full, "mode observe --user "+cluster.Admin.User), 0, "is an old process", "which pawl now refuses")
	wantOutput(t, s.ask(t, s.full, "mode inherit --user "+cluster.Admin.User), 0)
	stranger := s.ask(t, s.full, "mode observe --user somebody-else")
	wantOutput(t, stranger, 0, "has not seen the user")
	accountWantNone(t, stranger.Stderr, "old process")
}

func (s *accountStory) readWithoutAnApiserver(t *testing.T) {
	s.c.APIServers[0].Freeze()
	// Within that timeout, or the command fails.
	wantOutput(t, s.ask(t, s.full, "incidents show 1 --request-timeout=6s"), 0, "default/notes", "not checked now", "What pawl could not check just now")
	s.c.APIServers[0].Kill()
	shown := adminWant(t, s.full.Pawl, "incidents show 1", "no apiserver is healthy", s.c.APIServers[0].URL+" could not be tested")
	accountWantNone(t, shown, "Put back since")
}

func (s *accountStory) finish(t *testing.T) {
	must(t, s.c.RestartAPIServers(t.Context()))
	must(t, os.WriteFile(s.u.path("lost.yaml"), []byte(s.ask(t, s.full, "incidents export 1 --manifests").Stdout), 0o600))
	if output, err := process.Command(t.Context(), s.u.kubectl, "--kubeconfig", s.u.kubeconfig, "apply", "-f", s.u.path("lost.yaml")).CombinedOutput(); err != nil {
		t.Fatalf("kubectl apply: %v: %s", err, output)
	}
	shown := adminWant(t, s.full.Pawl, "incidents show 1", "no longer poisoned", "Put back since", "1. Delete or keep 1")
	accountWantNone(t, shown, "Restart the apiservers", "--manifests", "What reverted objects lost")
	left, _, _ := strings.Cut(shown, "Put back since")
	accountWantNone(t, left, "configmaps default/notes last", "configmaps default/settings last", "secrets default/login last", "deployments.apps default/web last")
	adminWant(t, s.full.Pawl, "status", "Status: healthy")

	connect(t, s.c.APIServers[0].Endpoint, cluster.Admin).succeed(t, rawRequest{method: http.MethodDelete, path: configMapsIn("default") + "/retired"})
	wantOutput(t, s.ask(t, s.full, "incidents release 1"), 0)
	eventually(t, func(context.Context) error {
		if steps := s.account(t, s.full, "").GetNextSteps(); len(steps) > 0 {
			return errors.New(strings.Join(steps, "\n"))
		}
		return nil
	})
	wantOutput(t, s.ask(t, s.full, "incidents show 1"), 0, "What to do next Nothing that pawl knows of.")
}
