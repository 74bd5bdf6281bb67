package manifests_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pawl-proxy/pawl/internal/manifests"
)

var (
	incident  = manifests.Incident{Domain: "core", Opened: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)}
	namespace = manifests.Object{
		Version: "v1", Resource: "namespaces", Name: "shop",
		Manifest: []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop"}}`),
	}
	deployment = manifests.Object{
		Group: "apps", Version: "v1", Resource: "deployments", Namespace: "shop", Name: "web",
		Manifest: []byte(`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","namespace":"shop"}}`),
	}
)

func holds(t *testing.T, store manifests.Store, incident manifests.Incident, want ...manifests.Object) {
	t.Helper()
	got, err := store.Load(incident)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatalf("%v (-want +got):\n%s", err, diff)
	}
}

func save(t *testing.T, store manifests.Store, incident manifests.Incident, objects ...manifests.Object) {
	t.Helper()
	if err := store.Save(incident, objects); err != nil {
		t.Fatal(err)
	}
}

func TestFormat1Opens(t *testing.T) {
	holds(t, manifests.In("testdata/format-1"), incident, namespace, deployment)
}

func TestSavesAddUpInAnOrderThatCanBeApplied(t *testing.T) {
	store := manifests.In(t.TempDir())
	holds(t, store, incident)
	save(t, store, incident, deployment)
	save(t, store, incident, deployment, namespace)
	holds(t, store, incident, namespace, deployment)
}

func TestOldestIncidentsMakeWay(t *testing.T) {
	store, later := manifests.In(t.TempDir()), incident
	for range 33 {
		save(t, store, later, namespace)
		later.Opened = later.Opened.Add(time.Hour)
	}
	holds(t, store, incident)
	holds(t, store, manifests.Incident{Domain: "core", Opened: incident.Opened.Add(time.Hour)}, namespace)
}

func TestUnreadableFileIsReportedAndLeftAlone(t *testing.T) {
	for content, advice := range map[string]string{`{"format":2}`: "newer pawl", `{"form`: "damaged"} {
		dir := t.TempDir()
		store := manifests.In(dir)
		save(t, store, incident, namespace)
		files, _ := filepath.Glob(filepath.Join(dir, "manifests", "*"))
		if err := os.WriteFile(files[0], []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := store.Save(incident, nil)
		if after, _ := os.ReadFile(files[0]); err == nil || !strings.Contains(err.Error(), advice) || string(after) != content {
			t.Errorf("%s became %s: %v", content, after, err)
		}
	}
}
