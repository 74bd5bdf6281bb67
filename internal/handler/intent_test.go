package handler

import (
	"testing"

	"github.com/pawl-proxy/pawl/internal/process"
)

func TestWhatAWriteWouldDo(t *testing.T) {
	const (
		leader = "/apis/coordination.k8s.io/v1/namespaces/ns/leases/leader"
		held   = `{"metadata": {"name": "leader"}, "spec": {"holderIdentity": "a"}}`
	)
	for _, c := range []struct {
		request, body string
		effect        process.Effect
		name, holder  string
	}{
		{"PUT /api/v1/namespaces/ns/pods/a", "", process.Changes, "ns/a", ""},
		{"DELETE /api/v1/namespaces/ns/pods/a", "", process.Deletes, "ns/a", ""},
		{"DELETE /api/v1/namespaces/ns", "", process.Deletes, "ns", ""},
		{"POST /api/v1/namespaces/ns/pods/a/eviction", "", process.Deletes, "ns/a", ""},
		{"DELETE /api/v1/pods?fieldSelector=metadata.name%3Da", "", process.DeletesAll, "a", ""},
		{"POST /api/v1/namespaces/ns/serviceaccounts/a/token", "", process.RequestsToken, "ns/a", ""},
		{"PUT " + leader, held, process.Renews, "ns/leader", "a"},
		{"POST /apis/coordination.k8s.io/v1/namespaces/ns/leases", held, process.Renews, "ns/leader", "a"},
		{"PUT " + leader, `{"spec": {"holderIdentity": ""}}`, process.Releases, "ns/leader", ""},
		{"PUT " + leader, `{"metadata": {"ownerReferences": [{"kind": "Node"}]}, "spec": {"holderIdentity": "a"}}`, process.Changes, "ns/leader", ""},
		{"PUT /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/leader", held, process.Changes, "kube-node-lease/leader", ""},
		{"PUT " + leader, "not a Lease", process.Changes, "ns/leader", ""},
		{"PATCH " + leader, held, process.Renews, "ns/leader", "a"},
		{"PATCH " + leader, "spec:\n  holderIdentity: a\n", process.Renews, "ns/leader", "a"},
		{"PATCH " + leader, `[{"op": "replace", "path": "/spec/renewTime", "value": "now"}]`, process.Renews, "ns/leader", ""},
		{"PATCH " + leader, `[{"op": "replace", "path": "/spec/holderIdentity", "value": "b"}]`, process.Renews, "ns/leader", "b"},
		{"PATCH " + leader, `[{"op": "remove", "path": "/spec/holderIdentity"}, {"op": "remove", "path": "/spec/renewTime"}]`, process.Releases, "ns/leader", ""},
		{"PATCH " + leader, `{"spec": {"holderIdentity": null}}`, process.Releases, "ns/leader", ""},
		{"PATCH " + leader, `{"metadata": {"labels": {"a": "b"}}}`, process.Changes, "ns/leader", ""},
	} {
		x, _ := exchangeOf(t, c.request)
		got := x.intent([]byte(c.body))
		if got.Effect != c.effect || got.Holder != c.holder || c.effect != process.DeletesAll && nameOf(got.Object) != c.name {
			t.Errorf("%s %s: got %+v", c.request, c.body, got)
		}
	}
}
