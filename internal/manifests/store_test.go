package manifests_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

var restore = ledger.Incident{Domain: "core", Opened: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(manifests.Copy{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func refOf(resource, namespace, name string) ledger.Ref {
	resource, group, _ := strings.Cut(resource, ".")
	return ledger.Ref{Key: ledger.Key{Resource: ledger.Resource{Group: group, Name: resource}, Namespace: namespace, Name: name}, Version: "v1"}
}

func configMap(name string, revision consistency.Revision) manifests.Copy {
	return manifests.Copy{
		Ref: refOf("configmaps", "shop", name), Kind: "ConfigMap", Fate: ledger.Vanished,
		Sighting: consistency.Sighting{UID: "uid-" + name, Revision: revision},
	}
}

func add(t *testing.T, store manifests.Store, incident ledger.Incident, copies ...manifests.Copy) {
	t.Helper()
	w, err := store.Append(incident)
	must(t, err)
	for _, c := range copies {
		must(t, w.Add(c, fmt.Appendf(nil, "{\n\t\"of\": \"%s@%d\"\n}", c.Name, c.Revision)))
	}
	must(t, errors.Join(w.Close(), store.SetProgress(incident, manifests.Progress{Saved: w.Len(), Ledger: "ledger.db"})))
}

func open(t *testing.T, store manifests.Store, incident ledger.Incident) *manifests.Set {
	t.Helper()
	set, err := store.Open(incident)
	must(t, err)
	t.Cleanup(func() { must(t, set.Close()) })
	return set
}

func contents(t *testing.T, set *manifests.Set) (all []string) {
	t.Helper()
	for _, c := range set.Copies {
		content, err := set.Read(c.Key)
		must(t, err)
		all = append(all, string(content))
	}
	return all
}

// edit changes the one file that matches a pattern.
func edit(t *testing.T, dir, pattern string, change func([]byte) []byte) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(dir, "manifests", pattern))
	data, err := os.ReadFile(files[0])
	must(t, errors.Join(err, os.WriteFile(files[0], change(data), 0o600)))
}

func TestFormat1OpensWhole(t *testing.T) {
	store, incident := manifests.In("testdata/format-1"), restore
	web := manifests.Copy{Ref: refOf("deployments.apps", "shop", "web"), Kind: "Deployment", Fate: ledger.Reverted, Sighting: consistency.Sighting{UID: "u", Revision: 7}}
	incident.Lost = []ledger.Loss{{Object: web.Ref, Fate: web.Fate, Recorded: web.Sighting}}
	set := open(t, store, incident)
	same(t, []manifests.Copy{{Ref: refOf("namespaces", "", "shop"), Kind: "Namespace"}, web}, set.Copies)
	same(t, []string{
		`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"}}`,
		`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","namespace":"shop"}}`,
	}, contents(t, set))
	same(t, 0, len(set.Damaged))
	progress, err := store.Progress(incident)
	must(t, err)
	same(t, manifests.Progress{Over: true, Saved: 2}, progress)
}

func TestFormat1ThatIsCutGivesWhatComesBefore(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	edit(t, dir, "*.json", func(data []byte) []byte { return data[:len(data)-20] })
	set := open(t, manifests.In(dir), restore)
	same(t, 1, len(set.Copies))
	same(t, 1, len(set.Damaged))
}

func TestTheLatestVersionOfEachObjectIsKept(t *testing.T) {
	store := manifests.In(t.TempDir())
	same(t, nil, open(t, store, restore).Copies)
	decoded := configMap("c", 1)
	decoded.Protobuf = true
	add(t, store, restore, configMap("b", 5), configMap("a", 3), decoded)
	add(t, store, restore, configMap("b", 4), configMap("a", 6), configMap("c", 1), decoded)
	set := open(t, store, restore)
	same(t, []manifests.Copy{configMap("a", 6), configMap("b", 5), configMap("c", 1)}, set.Copies)
	same(t, []string{`{"of":"a@6"}`, `{"of":"b@5"}`, `{"of":"c@1"}`}, contents(t, set))
	if _, err := set.Read(configMap("d", 1).Key); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an object without a copy: %v", err)
	}
}

func TestNoDamagedByteGoesUnnoticedOrSpreads(t *testing.T) {
	dir := t.TempDir()
	store := manifests.In(dir)
	add(t, store, restore, configMap("a", 1), configMap("b", 2), configMap("c", 3))
	var whole []byte
	edit(t, dir, "*/copies", func(data []byte) []byte { whole = data; return data })
	for i := range whole {
		edit(t, dir, "*/copies", func([]byte) []byte {
			data := bytes.Clone(whole)
			data[i] ^= 1
			return data
		})
		set, err := store.Open(restore)
		must(t, err)
		if len(set.Damaged) == 0 || len(set.Copies) != 2 && whole[i] != '\n' {
			t.Fatalf("byte %d: copies %v, damage %v", i, set.Copies, set.Damaged)
		}
		must(t, set.Close())
	}
}

func TestDamagedCopyIsNamedUntilItIsSavedAgain(t *testing.T) {
	dir := t.TempDir()
	store := manifests.In(dir)
	add(t, store, restore, configMap("a", 1), configMap("b", 2))
	edit(t, dir, "*/copies", func(data []byte) []byte { return bytes.Replace(data, []byte("a@1"), []byte("x@1"), 1) })
	set := open(t, store, restore)
	same(t, []string{`{"of":"b@2"}`}, contents(t, set))
	if len(set.Damaged) != 1 || !strings.HasPrefix(set.Damaged[0].String(), "the copy of configmaps shop/a is damaged (line 1 of ") {
		t.Errorf("damage: %v", set.Damaged)
	}
	add(t, store, restore, configMap("a", 1))
	same(t, 0, len(open(t, store, restore).Damaged))
}

func TestHalfALineFromACrashIsNoDamage(t *testing.T) {
	dir := t.TempDir()
	store := manifests.In(dir)
	add(t, store, restore, configMap("a", 1))
	edit(t, dir, "*/copies", func(data []byte) []byte { return append(data, data[:len(data)/2]...) })
	same(t, 0, len(open(t, store, restore).Damaged))
	add(t, store, restore, configMap("b", 2))
	set := open(t, store, restore)
	same(t, []string{`{"of":"a@1"}`, `{"of":"b@2"}`}, contents(t, set))
	same(t, 0, len(set.Damaged))
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	store := manifests.In(dir)
	add(t, store, restore, configMap("a", 1))
	edit(t, dir, "*/progress.json", func([]byte) []byte { return []byte(`{"format":3,"saved":"many"}`) })
	_, openErr := store.Open(restore)
	_, progressErr := store.Progress(restore)
	if !errors.Is(openErr, manifests.ErrNewer) || !errors.Is(progressErr, manifests.ErrNewer) {
		t.Errorf("got %v and %v", openErr, progressErr)
	}
}

func TestProgressThatTheDiskRefusesIsReportedAsADelay(t *testing.T) {
	dir := t.TempDir()
	obstacle := filepath.Join(dir, "manifests")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	done := manifests.Progress{Over: true, Saved: 3, Ledger: "ledger.db"}
	if err := manifests.In(dir).SetProgress(restore, done); !errors.Is(err, manifests.ErrDisk) {
		t.Fatal(err)
	}
	if got, err := manifests.In(dir).Progress(restore); err != nil || got.Over || !strings.Contains(got.Delay, "make room") {
		t.Errorf("got %+v, %v", got, err)
	}
	must(t, errors.Join(os.Remove(obstacle), manifests.In(dir).SetProgress(restore, done)))
	got, err := manifests.In(dir).Progress(restore)
	must(t, err)
	same(t, done, got)
}

func TestCopiesExpireWithTheirIncident(t *testing.T) {
	dir := t.TempDir()
	store := manifests.In(dir)
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	var all []ledger.Incident
	for i := range ledger.MaxIncidents + 2 {
		all = append(all, ledger.Incident{Domain: "core", Opened: restore.Opened.Add(time.Duration(i+1) * time.Hour)})
	}
	expired, anothers, kept := all[0], all[1], all[2:]
	for _, incident := range all[:3] {
		add(t, store, incident, configMap("a", 1))
	}
	must(t, store.SetProgress(anothers, manifests.Progress{Ledger: "ledger-1.db"}))
	counts := func() (counts []int) {
		for _, incident := range []ledger.Incident{restore, expired, anothers, kept[0]} {
			counts = append(counts, len(open(t, store, incident).Copies))
		}
		return counts
	}
	must(t, store.Expire("ledger.db", true, nil))
	same(t, []int{2, 1, 1, 1}, counts())
	must(t, store.Expire("ledger.db", false, kept))
	same(t, []int{2, 0, 1, 1}, counts())
	must(t, store.Expire("ledger.db", true, kept))
	same(t, []int{0, 0, 0, 1}, counts())
}

var sample = struct {
	copies   []manifests.Copy
	progress manifests.Progress
}{
	copies: []manifests.Copy{configMap("a", 41), {
		Ref: refOf("replicasets.apps", "shop", "web-1"), Kind: "ReplicaSet", Fate: ledger.Reverted, Generation: 2,
		Sighting:   consistency.Sighting{UID: "uid-web-1", Revision: 42},
		Controller: manifests.Owner{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "uid-web"},
		LiveOwners: []string{"uid-web"}, Deleting: true, Protobuf: true,
	}},
	progress: manifests.Progress{
		Over: true, Saved: 2, Sources: []string{"https://a:6443"}, Ledger: "ledger.db",
		Unsaved: []manifests.Unsaved{{
			Resource: ledger.Resource{Name: "secrets"}, Cause: manifests.Withheld, Reason: "pawl saves Secrets only under --rescue-secrets",
			Command: "kubectl --server https://a:6443 get --raw '/api/v1/secrets?resourceVersion=0' > secrets.json", Server: "https://a:6443",
		}},
	},
}

func TestFormat2OpensWhole(t *testing.T) {
	store := manifests.In("testdata/format-2")
	set := open(t, store, restore)
	same(t, sample.copies, set.Copies)
	same(t, []string{`{"of":"a@41"}`, `{"of":"web-1@42"}`}, contents(t, set))
	same(t, 0, len(set.Damaged))
	progress, err := store.Progress(restore)
	must(t, err)
	same(t, sample.progress, progress)
}
