package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func startObserving(t *testing.T, upstreams []cluster.Endpoint, flags ...string) *guarded {
	t.Helper()
	return startGuarded(t, pawltest.Options{Upstreams: upstreams, Flags: append(flags, "--mode=observe")})
}

func (g *guarded) reportOf(t *testing.T, as cluster.Credential) *pawlv1.UserReport {
	t.Helper()
	answer, err := g.admin.GetReport(adminContext(t, g.Owner), &pawlv1.GetReportRequest{})
	must(t, err)
	users := answer.GetReport().GetUsers()
	if i := slices.IndexFunc(users, func(u *pawlv1.UserReport) bool { return u.GetUser() == as.User }); i >= 0 {
		return users[i]
	}
	return nil
}

// awaitFinding waits until a user's report has a finding of a kind that passes a test, which may be nil.
func (g *guarded) awaitFinding(t *testing.T, as cluster.Credential, kind string, test func(*pawlv1.Finding) bool) (found *pawlv1.Finding) {
	t.Helper()
	eventually(t, func(context.Context) error {
		all := g.reportOf(t, as).GetFindings()
		i := slices.IndexFunc(all, func(f *pawlv1.Finding) bool { return f.GetKind() == kind && (test == nil || test(f)) })
		if i < 0 {
			return fmt.Errorf("%s has no such %s, but %v", as.User, kind, all)
		}
		found = all[i]
		return nil
	})
	return found
}

func happened(f *pawlv1.Finding) bool { return !f.GetPrevented() }

// reportStory stalls the first apiserver's cache of ConfigMaps, under an observed user for each fault.
func reportStory(t *testing.T, c *cluster.Cluster) {
	lagging, enforced := c.APIServers[0], newUser(t, c, allRights)
	p := startObserving(t, c.Endpoints(), "--enforce-user="+enforced.User, "--cache=none")
	powerless := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()[:1], As: newUser(t, c), Flags: []string{"--mode=observe"}})
	h, s := newHandOver(t, c, p, newNamespace(t, c)), newSubject(t, c, 0)
	lister, getter, watcher, bystander := newUser(t, c, allRights), newUser(t, c, allRights), newUser(t, c, allRights), newUser(t, c, allRights)
	writer := newParent(t, c, p, watchForm{})
	from := presentRevision(t, connect(t, lagging.Endpoint, cluster.Admin), s.collection)
	stalled := connect(t, p.Endpoint, watcher).watch(t, watchFrom(s.collection, from))
	moved := connect(t, p.Endpoint, enforced).watch(t, watchFrom(s.collection, from))

	lagging.Relay.Hold("/registry/configmaps", "/registry/pods")
	written := revisionOf(t, connect(t, c.APIServers[1].Endpoint, cluster.Admin).succeed(t, stepPatch(s.path, 1)))
	_, err := writer.create(t.Context())
	must(t, errors.Join(err, h.first.write(t.Context()), h.first.release(t.Context()), h.second.lead(t.Context(), longLease)))
	must(t, h.first.write(t.Context()))
	p.awaitFinding(t, watcher, findings.StalledWatch, happened)
	// Though pawl knows of the lag by now, it changes nothing.
	for path, as := range map[string]cluster.Credential{s.collection: lister, s.path: getter} {
		if step, err := readStep(t.Context(), connect(t, p.Endpoint, as), rawRequest{path: path + "?resourceVersion=0"}); step != 0 || err != nil {
			t.Errorf("an observed read of %s got step %d (%v), want the stale one", path, step, err)
		}
	}
	// A pawl without rights borrows the credential of the watch that follows an informer's list.
	informer := connect(t, powerless.Endpoint, lister)
	informer.watch(t, watchFrom(s.collection, from))
	informer.succeed(t, rawRequest{path: s.collection + "?resourceVersion=0"})
	connect(t, p.Endpoint, bystander).succeed(t, rawRequest{path: configMapsIn(newNamespace(t, c)) + "?resourceVersion=0"})
	connect(t, p.Endpoint, enforced).succeed(t, rawRequest{path: s.collection + "?resourceVersion=0"})
	moved.expect(t, written)

	wantAll := func() {
		t.Helper()
		for _, as := range []cluster.Credential{lister, getter} {
			stale := p.awaitFinding(t, as, findings.StaleRead, happened)
			must(t, lacking(stale.GetUpstream()+stale.GetExample(), lagging.URL, s.namespace+"/subject at revision "+written))
			if stale.GetCount() != 1 || stale.GetRevisionsBehind() == 0 {
				t.Errorf("one stale read is reported as %v", stale)
			}
		}
		p.awaitFinding(t, h.first.as, findings.DeposedWrite, happened)
		p.awaitFinding(t, h.second.as, findings.StaleAcquisition, happened)
		p.awaitFinding(t, writer.as, findings.EarlyAnswer, happened)
		p.awaitFinding(t, enforced, findings.StalledWatch, (*pawlv1.Finding).GetPrevented)
		p.awaitFinding(t, enforced, findings.StaleRead, (*pawlv1.Finding).GetPrevented)
	}
	wantAll()
	powerless.awaitFinding(t, lister, findings.StaleRead, happened)
	stalled.expectSilent(t)
	atLeast := time.Since(p.awaitFinding(t, watcher, findings.StalledWatch, nil).GetLast().AsTime())
	lagging.Relay.Heal()
	stalled.expect(t, written)
	stall := p.awaitFinding(t, watcher, findings.StalledWatch, func(f *pawlv1.Finding) bool { return f.GetLongest().AsDuration() > atLeast })
	if stall.GetCount() != 1 || stall.GetUpstream() != lagging.URL {
		t.Errorf("one stall is reported as %v", stall)
	}
	if innocent := p.reportOf(t, bystander); innocent.GetReads() != 1 || len(innocent.GetFindings()) > 0 {
		t.Errorf("a list that lacked nothing is reported as %v", innocent)
	}
	adminWantMetrics(t, p.Pawl, `pawl_findings_total{kind="StaleRead",outcome="happened"} 2`)
	must(t, lacking(p.Log(), "a watch has stalled", "a read was stale"))

	p.crash(t)
	wantAll()
	table := adminWant(t, p.Pawl, "report", "USER HAPPENED", lister.User+" stale reads 1", "USER PREVENTED", "ENFORCING WOULD COST",
		"--enforce-user="+lister.User, "--events-first="+writer.as.User, "--leader-lease="+h.first.namespace+"/leader", `eventsFirst: - "`+writer.as.User)
	accountWantNone(t, table, "--enforce-user="+enforced.User, "--events-first="+lister.User)
}

func TestReportIsMergedAndOutlastsDamage(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	p, user := startObserving(t, c.Endpoints()), newUser(t, c, allRights, cluster.Rule("impersonate", "", "users"))
	const odd = `a, "b" 'c'`
	list, client := rawRequest{path: "/api/v1/namespaces/default/secrets"}, connect(t, p.Endpoint, user)
	client.succeed(t, list)
	client.do(t, rawRequest{path: list.path, header: http.Header{"Impersonate-User": {odd}}})
	adminWant(t, p.Pawl, "report", "ACTS UNDER THESE USERS", odd+", "+user.User, `--enforce-user='"a, ""b"" '\''c'\''"'`, `- "a, \"b\" 'c'"`)

	u := newCLIUser(t, c.APIServers[0].Endpoint)
	p.Stop()
	stored := filepath.Join(p.StateDir, "report")
	must(t, os.CopyFS(filepath.Join(stored, "ledger-1"), os.DirFS(filepath.Join(stored, "ledger"))))
	must(t, os.Link(filepath.Join(p.StateDir, "ledger.db"), filepath.Join(p.StateDir, "ledger-1.db")))
	wantOutput(t, u.pawl(t, "report", "--state-dir", p.StateDir, "--since=1d", "-o", "json"), 0, `"reads": "2"`, `"pawl": "ledger-1.db, ledger.db"`)
	wantOutput(t, u.pawl(t, "report", "--state-dir", p.StateDir, "--since=1ms"), 0, "No request")
	wantOutput(t, u.pawl(t, "report", "--since=yesterday"), 2, "such as 90m or 7d")

	hours, err := filepath.Glob(filepath.Join(stored, "ledger", "*.json"))
	must(t, errors.Join(err, os.WriteFile(hours[0], []byte(`{"format": 1, "rep`), 0o600)))
	p.crash(t)
	connect(t, p.Endpoint, user).succeed(t, list)
	adminWant(t, p.Pawl, "report -o yaml", "set aside as", filepath.Base(hours[0])+".damaged-", user.User)
}
