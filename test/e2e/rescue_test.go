package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const (
	shopDeployments = "/apis/apps/v1/namespaces/shop/deployments"
	shopReplicaSets = "/apis/apps/v1/namespaces/shop/replicasets"
	shopWidgets     = "/apis/rescue.example.com/v1/namespaces/shop/widgets"
	shopSecrets     = "/api/v1/namespaces/shop/secrets"
	shopPassword    = "aHVudGVyMg=="
)

// openShop makes, round pawl, what the restore will lose. It returns the collections, and the names in an export.
func (s *rescueSite) openShop(t *testing.T) (collections, names []string) {
	t.Helper()
	create := func(collection, body string) string {
		var object metav1.PartialObjectMetadata
		must(t, json.Unmarshal(s.direct.succeed(t, post(collection, body)).body, &object))
		collections, names = append(collections, collection), append(names, object.Kind+"/"+object.Name)
		return fmt.Sprintf(`"apiVersion": %q, "kind": %q, "name": %q, "uid": %q`, object.APIVersion, object.Kind, object.Name, object.UID)
	}
	_, err := s.InstallCRD(t.Context(), cluster.CRD("rescue.example.com", "Widget"))
	must(t, err)
	var marker metav1.PartialObjectMetadata
	must(t, json.Unmarshal(s.direct.succeed(t, rawRequest{path: rescueMarker}).body, &marker))

	const pods = `"template": {"metadata": {"labels": {"app": "web"}}, "spec": {%s "containers": [{"name": "web", "image": "web"}]}}`
	selecting := `"selector": {"matchLabels": {"app": "web"}}, ` + fmt.Sprintf(pods, "")
	create("/api/v1/namespaces", `{"metadata": {"name": "shop"}}`)
	web := create(shopDeployments, `{"metadata": {"name": "web"}, "spec": {"replicas": 3, `+selecting+`}}`)
	create(configMapsIn("shop"), `{"metadata": {"name": "orphan", "ownerReferences": [{`+web+`}]}}`)
	create(configMapsIn("default"), fmt.Sprintf(
		`{"metadata": {"name": "child", "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "marker", "uid": %q}]}}`, marker.UID))
	create("/api/v1/namespaces/shop/services", `{"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}`)
	create("/apis/batch/v1/namespaces/shop/jobs", `{"metadata": {"name": "migrate"}, "spec": {`+fmt.Sprintf(pods, `"restartPolicy": "Never",`)+`}}`)
	create("/apis/rbac.authorization.k8s.io/v1/clusterroles", `{"metadata": {"name": "`+strings.Repeat("long", 150)+`"}}`)
	create(shopWidgets, `{"apiVersion": "rescue.example.com/v1", "kind": "Widget", "metadata": {"name": "gear"}, "spec": {"teeth": 12}}`)
	names = append(names, "CustomResourceDefinition/widgets.rescue.example.com", "ConfigMap/marker")
	exportedByDefault := len(names)
	create(shopReplicaSets, `{"metadata": {"name": "web-1", "ownerReferences": [{"controller": true, `+web+`}]}, "spec": {`+selecting+`}}`)
	create(shopSecrets, `{"metadata": {"name": "password"}, "data": {"key": "`+shopPassword+`"}}`)
	return append(collections, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"), names[:exportedByDefault]
}

func (e exported) wantExactly(t *testing.T, names ...string) {
	t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(names)), slices.Sorted(maps.Keys(e.objects))); diff != "" {
		t.Errorf("exported (-want +got):\n%s\n%s", diff, e.Stderr)
	}
}

// wantPutBack runs the steps that an export printed.
func (s *rescueSite) wantPutBack(t *testing.T, dir, printed string) {
	t.Helper()
	must(t, s.RestartAPIServers(t.Context()))
	steps := regexp.MustCompile(`(?m)^  (.*)$`).FindAllString(printed, -1)
	if output, err := s.shell(t, dir, strings.Join(steps, " && ")); err != nil || len(steps) != 3 {
		t.Fatalf("%q: %v\n%s", steps, err, output)
	}
	for path, want := range map[string]string{
		shopDeployments + "/web": `"replicas":3`, shopWidgets + "/gear": `"teeth":12`, rescueMarker: `"history":"lost"`,
	} {
		must(t, lacking(string(s.direct.succeed(t, rawRequest{path: path}).body), want))
	}
}

func TestRescueOfWhatOnlyInformersSaw(t *testing.T) {
	t.Parallel()
	for name, restore := range rescueRestores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newRescueSite(t, cluster.Options{}, nil)
			collections, names := s.openShop(t)
			var flags []string
			if name == "bumped" {
				flags = []string{"--cache=namespaces,deployments,replicasets,configmaps,secrets,services,jobs,clusterroles,customresourcedefinitions,widgets"}
			}
			p := startPawl(t, s.Endpoints(), flags...)
			s.mark(t, p)
			informers := connect(t, p.Endpoint, cluster.Admin)
			for _, collection := range collections {
				list := rawRequest{path: collection + "?resourceVersion=0", accept: acceptProtobuf + "," + acceptJSON}
				if collection == shopWidgets {
					list.accept = acceptJSON
				}
				if informers.succeed(t, list); name == "bumped" {
					awaitCached(t, informers, list)
				}
			}
			must(t, restore(t.Context(), s.Etcd, s.snapshot))
			awaitRescueLog(t, p, logRescued)

			e := awaitWholeExport(t, p)
			e.wantExactly(t, names...)
			wantOutput(t, e.Result, 0, "--rescue-secrets, so these lost ones are left out: shop/password", "1 replicasets.apps; --all includes them")
			if e.order[0] != "Namespace/shop" || len(e.objects["ConfigMap/orphan"].GetOwnerReferences()) != 0 ||
				len(e.objects["ConfigMap/child"].GetOwnerReferences()) != 1 {
				t.Errorf("want the namespace first, and only the owner that still exists:\n%s", e.Stdout)
			}
			all := exportManifests(t, p, "--all")
			delete(all.objects, "APIService/v1.rescue.example.com") // No cache held it.
			if all.wantExactly(t, append(names, "ReplicaSet/web-1")...); strings.Count(all.Stdout, `"uid"`) != 1 {
				t.Errorf("a stale UID is exported:\n%s", all.Stdout)
			}
			wantNoSecretIn(t, p.StateDir)

			dir := t.TempDir()
			if name == "plain" {
				output, err := s.shell(t, dir, regexp.MustCompile(`kubectl --server .*`).FindString(e.Stderr)+" && cat secrets.json")
				if err != nil || !strings.Contains(output, shopPassword) {
					t.Errorf("the command for Secrets gives %v: %s\n%s", err, output, e.Stderr)
				}
			}
			s.wantPutBack(t, dir, e.Stderr)
		})
	}
}

func wantNoSecretIn(t *testing.T, stateDir string) {
	t.Helper()
	must(t, filepath.WalkDir(stateDir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(shopPassword)) || bytes.Contains(content, []byte("hunter2")) {
			t.Errorf("%s holds a Secret", path)
		}
		return nil
	}))
}

// One apiserver of two is restarted at once, so only the other knows the lost CRD. No pawl has seen anything but the marker.
func TestRescueFromOnePoisonedAPIServerOfTwo(t *testing.T) {
	t.Parallel()
	narrow, reader := cluster.User(1), cluster.User(2)
	s := newRescueSite(t, cluster.Options{APIServers: 2}, func(s *rescueSite) {
		s.direct.succeed(t, post(configMapsIn("default"), `{"metadata": {"name": "untouched"}}`))
		grant(t, s.Cluster, narrow, cluster.Rule("get,list", "", "configmaps"))
		admin := cluster.Rule("post,get", "")
		admin.APIGroups, admin.NonResourceURLs = nil, []string{"/pawl/*"}
		grant(t, s.Cluster, reader, admin, cluster.Rule("get", "apps", "deployments"))
	})
	_, names := s.openShop(t)
	named := startGuarded(t, pawltest.Options{Upstreams: s.Endpoints(), Flags: []string{"--cache=none", "--rescue-secrets"}})
	balanced := startPawl(t, []cluster.Endpoint{balance(t, s.Endpoints()...).Endpoint}, "--cache=none")
	limited := pawltest.New(t, pawltest.Options{Upstreams: s.Endpoints(), As: narrow, Flags: []string{"--cache=none"}})
	pawls := []*pawltest.Pawl{named.Pawl, balanced, limited}
	s.mark(t, pawls...)
	// An open request would lend its credential to a check, but not to a rescue.
	watch, err := connect(t, limited.Endpoint, cluster.Admin).open(t.Context(), rawRequest{path: shopWidgets + "?watch=true&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"})
	must(t, err)
	defer watch.Body.Close()
	s.APIServers[0].Kill()
	for _, p := range pawls {
		p.Freeze()
	}
	must(t, s.Etcd.Restore(t.Context(), s.snapshot))
	must(t, s.APIServers[0].Restart(t.Context()))
	awaitStorage(t, s.Cluster)
	for _, p := range pawls {
		p.Thaw()
	}

	t.Run("named, with Secrets", func(t *testing.T) {
		e := awaitWholeExport(t, named.Pawl)
		e.wantExactly(t, append(slices.Clone(names), "Secret/password")...)
		wantOutput(t, e.Result, 0, shopPassword)
		whole, err := named.admin.ExportManifests(adminContext(t, named.Owner), &pawlv1.ExportManifestsRequest{Id: 1})
		if err != nil || len(whole.GetManifests()) != len(names)+3 || whole.GetPartial() {
			t.Errorf("in one answer: %v: %v", err, whole)
		}
	})
	t.Run("behind a balancer", func(t *testing.T) { awaitWholeExport(t, balanced).wantExactly(t, names...) })
	t.Run("with few rights of its own", func(t *testing.T) {
		var e exported
		eventually(t, func(context.Context) error {
			e = exportManifests(t, limited)
			return lacking(e.Stderr, "pawl may not read these")
		})
		e.wantExactly(t, "ConfigMap/marker", "ConfigMap/orphan", "ConfigMap/child")
		if len(e.objects["ConfigMap/orphan"].GetOwnerReferences()) != 0 {
			t.Errorf("an owner that pawl may not look for is kept: %s", e.Stdout)
		}
	})
	t.Run("for a caller with few rights", func(t *testing.T) {
		e := exportManifests(t, named.Pawl, "--token="+reader.Token)
		e.wantExactly(t, "Deployment/web")
		wantOutput(t, e.Result, 1, "you may not get those objects", "the export is partial")
	})
	t.Run("with a damaged copy", func(t *testing.T) {
		balanced.Stop()
		files, err := filepath.Glob(filepath.Join(balanced.StateDir, "manifests", "*", "copies"))
		must(t, err)
		content, err := os.ReadFile(files[0])
		must(t, err)
		must(t, os.WriteFile(files[0], bytes.Replace(content, []byte(`"teeth":12`), []byte(`"teeth":13`), 1), 0o600))
		e := exportManifests(t, balanced)
		e.wantExactly(t, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "Widget/gear" })...)
		wantOutput(t, e.Result, 1, "the copy of widgets.rescue.example.com shop/gear is damaged")
	})
}
