package manifests_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// A lost is a vanished object whose UID is its name. Its metadata and other fields are members of a JSON object.
type lost struct{ resource, name, metadata, fields string }

func controlledBy(owner string) string {
	return fmt.Sprintf(`"ownerReferences": [{"uid": %q, "controller": true}]`, owner)
}

var over = manifests.Progress{Over: true, Ledger: "ledger.db", Sources: []string{"https://a"}}

func rescued(t *testing.T, progress manifests.Progress, objects ...lost) manifests.Store {
	t.Helper()
	store := manifests.In(t.TempDir())
	w, err := store.Append(restore)
	must(t, err)
	for _, o := range objects {
		join := func(first, rest string) string { return strings.TrimSuffix(first+","+rest, ",") }
		content := []byte("{" + join(`"metadata": {`+join(fmt.Sprintf(`"name": %q, "uid": %[1]q`, o.name), o.metadata)+"}", o.fields) + "}")
		c := manifests.Copy{
			Ref: refOf(o.resource, "", o.name), Sighting: consistency.Sighting{UID: o.name, Revision: 9}, Fate: ledger.Vanished, LiveOwners: []string{"live"},
		}
		_, err := c.Describe(content)
		must(t, errors.Join(err, w.Add(c, content)))
	}
	must(t, errors.Join(w.Close(), store.SetProgress(restore, progress)))
	return store
}

func export(t *testing.T, store manifests.Store, options manifests.ExportOptions, losses ...ledger.Loss) (names, all []string, _ manifests.Summary) {
	t.Helper()
	incident := restore
	incident.Surveyed, incident.Lost = true, losses
	summary, err := store.Export(t.Context(), incident, options, func(manifest []byte) error {
		var object struct{ Metadata struct{ Name string } }
		err := json.Unmarshal(manifest, &object)
		names, all = append(names, object.Metadata.Name), append(all, string(manifest))
		return err
	})
	must(t, err)
	return names, all, summary
}

func TestExportIsInAnOrderThatCanBeApplied(t *testing.T) {
	store := rescued(t, over,
		lost{resource: "validatingwebhookconfigurations.admissionregistration.k8s.io", name: "hook"}, lost{resource: "resourcequotas", name: "quota"},
		lost{resource: "pods", name: "pod"}, lost{resource: "serviceaccounts", name: "account"},
		lost{resource: "customresourcedefinitions.apiextensions.k8s.io", name: "crd"}, lost{resource: "namespaces", name: "shop"})
	for step, want := range [][]string{{"shop", "crd", "account", "pod", "quota", "hook"}, {"shop", "crd"}, {"account", "pod", "quota", "hook"}} {
		names, _, summary := export(t, store, manifests.ExportOptions{Step: manifests.Step(step)})
		same(t, want, names)
		same(t, manifests.Summary{Definitions: []string{"crd"}}, summary)
	}
}

func TestExportLeavesOutWhatIsMadeAgain(t *testing.T) {
	objects := []lost{
		{resource: "deployments.apps", name: "web"},
		{"replicasets.apps", "web-1", controlledBy("web"), ""},
		{"pods", "web-1-a", controlledBy("web-1"), ""},
		{"pods", "of-a-live-owner", controlledBy("live"), ""},
		{"pods", "dying", `"deletionTimestamp": "2026-01-01T00:00:00Z"`, ""},
		{"pods", "own-owner", controlledBy("own-owner"), ""},
		{"persistentvolumeclaims", "data", controlledBy("web"), ""},
		{resource: "configmaps", name: "kube-root-ca.crt"},
		{resource: "serviceaccounts", name: "default"},
	}
	store := rescued(t, over, objects...)
	names, _, summary := export(t, store, manifests.ExportOptions{})
	same(t, []string{"data", "of-a-live-owner", "own-owner", "web"}, names)
	same(t, manifests.Summary{Notes: []string{
		"left out, since a controller makes them again from an exported owner: 1 pods, 1 replicasets.apps; --all includes them",
		"left out, since Kubernetes makes them again by itself: 1 configmaps, 1 serviceaccounts; --all includes them",
		"left out, since they were being deleted: 1 pods; --all includes them",
	}}, summary)

	names, _, _ = export(t, store, manifests.ExportOptions{All: true})
	same(t, len(objects), len(names))

	// An owner that the caller may not get is not exported, and so makes nothing.
	names, _, summary = export(t, store, manifests.ExportOptions{MayGet: func(_ context.Context, o manifests.Object) (bool, error) {
		return o.Resource == "replicasets", nil
	}})
	same(t, []string{"web-1"}, names)
	same(t, []string{"8 of the 9 copies are left out because you may not get those objects"}, summary.Lacks)

	names, _, _ = export(t, rescued(t, over, lost{"serviceaccounts", "default", "", `"imagePullSecrets": [{"name": "x"}]`}), manifests.ExportOptions{})
	same(t, []string{"default"}, names)
}

func TestExportHoldsNoStaleUID(t *testing.T) {
	_, all, _ := export(t, rescued(t, over,
		lost{resource: "serviceaccounts", name: "robot", fields: `"status": {}`},
		lost{"secrets", "token", `"annotations": {"kubernetes.io/service-account.uid": "robot"}`, `"data": {"token": "old"}`},
		lost{"persistentvolumes", "pv", `"resourceVersion": "9"`, `"spec": {"claimRef": {"name": "pvc", "uid": "pvc", "resourceVersion": "8"}}`},
		lost{"persistentvolumeclaims", "pvc", `"annotations": {"pv.kubernetes.io/bind-completed": "yes"}`, `"spec": {"volumeName": "pv"}`},
		lost{"pods", "pod", `"ownerReferences": [{"uid": "robot"}, {"uid": "live"}, {"uid": "unseen"}]`, ""},
	), manifests.ExportOptions{})
	same(t, []string{
		`{"metadata":{"name":"robot"}}`,
		`{"data":{},"metadata":{"annotations":{},"name":"token"}}`,
		`{"metadata":{"name":"pv"},"spec":{"claimRef":{"name":"pvc"}}}`,
		`{"metadata":{"annotations":{},"name":"pvc"},"spec":{"volumeName":"pv"}}`,
		`{"metadata":{"name":"pod","ownerReferences":[{"uid":"live"}]}}`,
	}, all)
}

func TestWhatMakesAnExportPartial(t *testing.T) {
	loss := func(resource string, revision consistency.Revision) []ledger.Loss {
		return []ledger.Loss{{Object: refOf(resource, "", "a"), Fate: ledger.Vanished, Recorded: consistency.Sighting{UID: "a", Revision: revision}}}
	}
	unsaved := func(cause manifests.Cause) manifests.Progress {
		progress := over
		progress.Unsaved = []manifests.Unsaved{{Resource: ledger.Resource{Name: "secrets"}, Cause: cause, Reason: "a reason"}}
		return progress
	}
	for name, c := range map[string]struct {
		progress    manifests.Progress
		losses      []ledger.Loss
		maxBytes    int
		lacks, note string
	}{
		"nothing":                         {progress: over, losses: loss("pods", 9)},
		"not over":                        {progress: manifests.Progress{Ledger: "ledger.db"}, lacks: "the rescue is not over"},
		"delayed":                         {progress: manifests.Progress{Ledger: "ledger.db", Delay: "a full disk"}, lacks: "a full disk"},
		"a loss without a copy":           {progress: over, losses: loss("services", 9), lacks: "services a"},
		"a copy older than the loss":      {progress: over, losses: loss("pods", 10), lacks: "pods a"},
		"a Lease":                         {progress: over, losses: loss("leases.coordination.k8s.io", 9)},
		"a Secret that was not asked for": {progress: unsaved(manifests.Withheld), losses: loss("secrets", 9), note: "left out: a"},
		"a Secret that was":               {progress: over, losses: loss("secrets", 9), lacks: "secrets a"},
		"a resource that failed":          {progress: unsaved(manifests.Failed), lacks: "secrets: a reason"},
		"one that is forbidden":           {progress: unsaved(manifests.Forbidden), note: "may not read"},
		"a cap":                           {progress: over, maxBytes: 1, lacks: "the last 1 copies"},
	} {
		_, _, got := export(t, rescued(t, c.progress, lost{resource: "pods", name: "a"}), manifests.ExportOptions{MaxBytes: c.maxBytes}, c.losses...)
		says := func(sentences []string, text string) bool {
			return (text == "") == (len(sentences) == 0) && strings.Contains(strings.Join(sentences, "\n"), text)
		}
		if !says(got.Lacks, c.lacks) || !says(got.Notes, c.note) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestExportOfFormat1IsWhole(t *testing.T) {
	names, _, summary := export(t, manifests.In("testdata/format-1"), manifests.ExportOptions{})
	same(t, []string{"shop", "web"}, names)
	same(t, nil, summary.Lacks)
}

func TestALargeObjectCallsForServerSideApply(t *testing.T) {
	_, _, summary := export(t, rescued(t, over, lost{"configmaps", "a", "", fmt.Sprintf(`"data": {"k": %q}`, strings.Repeat("x", 256<<10))}), manifests.ExportOptions{})
	same(t, manifests.Summary{Large: true}, summary)
}
