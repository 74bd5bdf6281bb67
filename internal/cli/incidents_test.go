package cli

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

func configMap(name string) ledger.Ref {
	return ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Name: "configmaps"}, Namespace: "db", Name: name}, Version: "v1"}
}

func at(revision consistency.Revision) consistency.Sighting {
	return consistency.Sighting{UID: "u", Revision: revision}
}

var restore = ledger.Incident{
	ID: 1, Domain: ledger.CoreDomain, HighWater: 90, Survived: 40, Surveyed: true,
	LastGood: time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC), Opened: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	Evidence: ledger.Evidence{Kind: consistency.ObjectWentBack, Upstream: "https://a", Object: configMap("older"), Recorded: at(80), Found: at(30)},
	Lost: []ledger.Loss{
		{Object: configMap("older"), Fate: ledger.Reverted, Recorded: at(80), Found: at(30)},
		{Object: configMap("gone"), Fate: ledger.Vanished, Recorded: at(90)},
		{Object: configMap("back"), Fate: ledger.Resurrected, Recorded: at(70), Found: at(20)},
	},
	Gaps: []string{"A gap."}, Sessions: []string{"operator"}, Poisoned: []string{"https://b"},
	Bounds: []ledger.Bound{
		{Side: ledger.After, Time: time.Date(2026, 1, 2, 2, 0, 0, 9e8, time.UTC), Basis: "one thing happened"},
		{Side: ledger.Before, Time: time.Date(2026, 1, 2, 2, 0, 1, 1e8, time.UTC), Basis: "another did"},
	},
	Watches: ledger.Watches{Partial: []ledger.Resource{{Name: "configmaps"}}},
	Old: []ledger.OldProcess{
		{Name: "pod db/operator-0", Exact: true, ViewUnknown: true, Pod: ledger.Pod{Namespace: "db", Name: "operator-0"}, Users: []string{"operator"}},
		{Name: "pod db/restarted", Restarted: true},
	},
}

// stoppedPawls leaves one ledger for each incident in the state directory that commands then use.
func stoppedPawls(t *testing.T, incidents ...ledger.Incident) *statedir.Dir {
	dir := must(statedir.Open(isolate(t)))
	t.Setenv("PAWL_STATE_DIR", dir.Path())
	for n, incident := range incidents {
		must(inLedger(dir.Ledger(n), func(f *ledger.File) (ledger.Incident, error) { return f.Merge(t.Context(), incident) }))
	}
	return dir
}

func (r result) want(t *testing.T, stdout, stderr string) {
	t.Helper()
	if r.code != 0 || !strings.Contains(r.stdout, stdout) || !strings.Contains(r.stderr, stderr) {
		t.Errorf("got %+v, want success with %q and %q", r, stdout, stderr)
	}
}

func TestShowReadsAsAnAccount(t *testing.T) {
	stoppedPawls(t, restore)
	want := "Incident 1: " + restore.Extent() + `.

When
  A check last passed at 2026-01-02T03:04:00Z.
  pawl found the rollback at 2026-01-02T03:04:05Z.
  The incident is open: nobody has acknowledged it.

The time that storage went back to
  After 2026-01-02T02:00:00Z, when one thing happened.
  Before 2026-01-02T02:00:02Z, when another did.

How pawl knows
  ` + restore.Evidence.String() + `.

Objects that vanished (1)
  configmaps   db/gone   last seen at revision 90, not checked now, no copy

Objects that reverted to an earlier revision (1)
  configmaps   db/older   last seen at revision 80, found at revision 30, not checked now, no copy

Deleted objects that came back (1)
  configmaps   db/back   last seen at revision 70, found at revision 20, not checked now

Where this account is partial
  A gap.

What pawl was watching
  Watched in part: configmaps
  Of any other resource, pawl knows only what clients had read or written.

Sessions affected
  operator

Apiservers
  https://b   could not be tested

Rescue
  It is not over, so restart no apiserver; objects saved so far: 0.

Processes that are still old (1)
  pod db/operator-0
    calls as      operator
    refused now   all writes
    to restart it kubectl --namespace db delete pod operator-0

What pawl could not check just now
  This pawl is not running, so this is what it last knew. It cannot tell what has been put back, what reverted objects lost, ` +
		`which apiservers are still poisoned or which processes have restarted since.

`
	shown := regexp.MustCompile(` \(\w+ ago\)`).ReplaceAllString(pawl(t, "incidents", "show", "1").stdout, "")
	account, steps, _ := strings.Cut(shown, "What to do next\n")
	if diff := cmp.Diff(want, account); diff != "" || !strings.Contains(steps, `"pawl incidents ack 1"`) {
		t.Errorf("(-want +got):\n%s\nnext steps:\n%s", diff, steps)
	}
}

func TestAStoppedPawlsIncidentCanBeAcknowledged(t *testing.T) {
	stoppedPawls(t, restore)
	var list struct{ Incidents []struct{ ID string } }
	if err := json.Unmarshal([]byte(pawl(t, "incidents", "list", "-o", "json").stdout), &list); err != nil || len(list.Incidents) != 1 {
		t.Fatalf("got %+v (%v), want one incident", list, err)
	}
	id := list.Incidents[0].ID
	pawl(t, "__complete", "incidents", "ack", "").want(t, id+"\n", "")
	pawl(t, "incidents", "ack", "9").wantOneLine(t, exitFailure, `there is no incident "9"`)
	pawl(t, "incidents", "ack").wantOneLine(t, exitUsage, "either an incident's ID or --all")
	pawl(t, "incidents", "ack", id, "--all").wantOneLine(t, exitUsage, "either")

	pawl(t, "incidents", "ack", id).want(t, "Leave the apiservers at https://b running", "")
	pawl(t, "incidents", "ack", id).want(t, "already acknowledged", "")
	pawl(t, "incidents", "ack", "--all").want(t, "No incident is open", "")
	pawl(t, "incidents", "ack", "--all", "--allow-poisoned").want(t, "Incident 1", "")
	pawl(t, "incidents", "export", id, "-o", "yaml").want(t, "allowPoisoned: true", "")
	pawl(t, "incidents", "ack", "--all", "--restart").want(t, "No incident is open", "") // No old process holds a Lease.
	pawl(t, "incidents", "ack", id, "--restart").want(t, "already acknowledged", "")
	pawl(t, "incidents", "export", id, "-o", "yaml").want(t, "restart: true", "")
}

func TestAnIDThatSeveralLedgersHaveIsNotGuessedAt(t *testing.T) {
	stoppedPawls(t, restore, restore, restore)
	pawl(t, "incidents", "ack", "1").wantOneLine(t, exitFailure, "1@ledger-1.db, 1@ledger-2.db, 1@ledger.db")
	pawl(t, "incidents", "ack", "1@ledger-2.db").want(t, "ledger-2.db", "")
	if got := pawl(t, "incidents", "ack", "--all"); strings.Count(got.stdout, "acknowledged") != 2 {
		t.Errorf("got %+v, want the other two acknowledged", got)
	}
}

func TestADamagedLedgerIsNamedAndHidesNoOther(t *testing.T) {
	dir := stoppedPawls(t, restore)
	writeFile(t, dir.Ledger(1), "not a ledger")
	got := pawl(t, "incidents", "list")
	if got.code != exitFailure || !strings.Contains(got.stdout, "ObjectWentBack") || !strings.Contains(got.stderr, dir.Ledger(1)) {
		t.Errorf("got %+v", got)
	}
	if content := string(must(os.ReadFile(dir.Ledger(1)))); content != "not a ledger" {
		t.Errorf("the file now holds %q", content)
	}
}
