package manifests

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// appliable turns a copy's content into a manifest. It removes what only an apiserver may set, and what names the UID
// of an object that has vanished, since that will have another when it is put back.
func appliable(c Copy, content []byte, vanished func(uid string) bool) ([]byte, error) {
	var object map[string]any
	if err := utiljson.Unmarshal(content, &object); err != nil {
		return nil, err
	}
	remove := func(path ...string) { unstructured.RemoveNestedField(object, path...) }
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(object, path...)
		return value
	}
	owners, _, _ := unstructured.NestedSlice(object, "metadata", "ownerReferences")
	// The garbage collector would delete an object whose owners do not exist.
	owners = slices.DeleteFunc(owners, func(owner any) bool {
		fields, _ := owner.(map[string]any)
		uid, _ := fields["uid"].(string)
		return vanished(uid) || !slices.Contains(c.LiveOwners, uid)
	})
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "selfLink", "creationTimestamp",
		"deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "ownerReferences",
	} {
		remove("metadata", field)
	}
	remove("status")
	if len(owners) > 0 {
		if err := unstructured.SetNestedSlice(object, owners, "metadata", "ownerReferences"); err != nil {
			return nil, err
		}
	}

	switch c.Resource.String() {
	case "jobs.batch":
		// An apiserver refuses a generated selector that is not of the Job's own UID.
		if manual, _, _ := unstructured.NestedBool(object, "spec", "manualSelector"); c.Fate != ledger.Reverted && !manual {
			remove("spec", "selector")
			for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
				remove("metadata", "labels", label)
				remove("spec", "template", "metadata", "labels", label)
			}
		}
	case "pods":
		remove("spec", "ephemeralContainers") // They can be added only through their subresource.
	case "persistentvolumes":
		// A volume whose claim has another UID counts as released, and may be deleted with its data.
		remove("spec", "claimRef", "resourceVersion")
		remove("spec", "claimRef", "uid")
	case "persistentvolumeclaims":
		// A claim that says it is bound, to a volume that does not know its UID, counts as lost.
		remove("metadata", "annotations", "pv.kubernetes.io/bind-completed")
		remove("metadata", "annotations", "pv.kubernetes.io/bound-by-controller")
	case "secrets":
		// The token controller deletes a token of another UID, and fills in one that is missing.
		if uid := []string{"metadata", "annotations", "kubernetes.io/service-account.uid"}; vanished(text(uid...)) {
			remove(uid...)
			remove("data", "token")
		}
	}
	return json.Marshal(object)
}
