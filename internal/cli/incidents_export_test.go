package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/internal/escape"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

// saveForExport stores copies of restore's objects, as a rescue that is over.
func saveForExport(t *testing.T, dir *statedir.Dir, content string, refs ...ledger.Ref) {
	t.Helper()
	store := manifests.In(dir.Path())
	w := must(store.Append(restore))
	var err error
	for _, ref := range refs {
		err = errors.Join(err, w.Add(manifests.Copy{Ref: ref, Sighting: at(90), Fate: ledger.Vanished}, []byte(content)))
	}
	done := manifests.Progress{Over: true, Saved: w.Len(), Ledger: "ledger.db", Sources: []string{"https://b"}}
	if err := errors.Join(err, w.Close(), store.SetProgress(restore, done)); err != nil {
		t.Fatal(err)
	}
}

func TestManifestsAreExportedExactly(t *testing.T) {
	dir := stoppedPawls(t, restore)
	if got := pawl(t, "incidents", "export", "1", "--manifests"); got.code != exitFailure || !strings.Contains(got.stderr, "no manifest") {
		t.Errorf("without copies: got %+v", got)
	}
	const content, document = `{"big":9007199254740993,"text":"no","term":"\u009b"}`, "---\nbig: 9007199254740993\nterm: \"\\x9B\"\ntext: \"no\"\n"
	saveForExport(t, dir, content, configMap("gone"))
	got := pawl(t, "incidents", "export", "1", "--manifests")
	if got.code != exitFailure || got.stdout != document || !strings.Contains(got.stderr, "no copy of 1 of the 2 lost objects that it knows of: configmaps db/older") {
		t.Errorf("with one copy of two: got %+v", got)
	}
	saveForExport(t, dir, content, configMap("older"))
	if got := pawl(t, "incidents", "export", "1", "--manifests"); got != (result{stdout: document + document}) {
		t.Errorf("with both: got %+v", got)
	}
	var list struct {
		Kind  string
		Items []struct{ Big int64 }
	}
	got = pawl(t, "incidents", "export", "1", "--manifests", "-o", "json")
	if err := json.Unmarshal([]byte(got.stdout), &list); err != nil || list.Kind != "List" || len(list.Items) != 2 ||
		list.Items[1].Big != 9007199254740993 || strings.Contains(got.stdout, "\u009b") {
		t.Errorf("as JSON: %v: %+v", err, got)
	}
}

func TestTheStepsArePrintedWithTheFlagsButNotTheToken(t *testing.T) {
	dir := stoppedPawls(t, restore)
	definition := ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Group: "apiextensions.k8s.io", Name: "customresourcedefinitions"}, Name: "a; b"}}
	saveForExport(t, dir, `{"kind":"Other"}`, configMap("gone"), configMap("older"))
	saveForExport(t, dir, `{"kind":"Definition"}`, definition)
	export := "  pawl incidents export 1 --manifests --all=true --state-dir=" + escape.ShellWord(dir.Path()) + ` --token="$PAWL_TOKEN"`
	pawl(t, "incidents", "export", "1", "--manifests", "--all", "--token=hidden").want(t, "Definition\n---\nkind: Other",
		export+" --step=1 | kubectl apply -f -\n  kubectl wait --for=condition=Established 'crd/a; b'\n"+export+" --step=2 | kubectl apply -f -\n")
	for step, want := range map[string]string{"1": "---\nkind: Definition\n", "2": "---\nkind: Other\n---\nkind: Other\n"} {
		if got := pawl(t, "incidents", "export", "1", "--manifests", "--step", step); got != (result{stdout: want}) {
			t.Errorf("step %s: got %+v", step, got)
		}
	}
	pawl(t, "incidents", "export", "1", "--manifests", "--step=3").wantOneLine(t, exitUsage, "no step 3")
	pawl(t, "incidents", "export", "1", "--all").wantOneLine(t, exitUsage, "add --manifests")
}
