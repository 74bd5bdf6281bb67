package handler

import (
	"bytes"
	"encoding/json"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// maxHolder bounds the identities that pawl remembers. The apiserver sets no limit.
const maxHolder = 1024

// intent says what a write would do.
func (x *exchange) intent(body []byte) process.Write {
	scope := x.scope()
	w := process.Write{Object: ledger.Key{
		Resource: ledger.Resource{Group: x.resource.Group, Name: x.resource.Resource}, Namespace: scope.Namespace, Name: scope.Name,
	}}
	switch {
	case x.info.Verb == "deletecollection":
		w.Effect = process.DeletesAll
	case x.info.Verb == "delete", x.resource == pods && x.info.Subresource == "eviction":
		w.Effect = process.Deletes
	case x.resource == serviceAccounts && x.info.Subresource == "token":
		w.Effect = process.RequestsToken
	case x.resource != leases || x.info.Namespace == corev1.NamespaceNodeLease:
	case x.info.Verb == "patch":
		if holder, set := patchedHolder(body); holder != "" || !set && bytes.Contains(body, []byte("renewTime")) {
			w.Effect, w.Holder = process.Renews, holder
		}
	default:
		if lease, ok := electionLease(body); ok {
			w.Effect, w.Holder, w.Object.Name = process.Renews, lease.Holder, lease.Name
		}
	}
	return w
}

// wrote tells the caller's process what a write has given it.
func (x *exchange) wrote(w process.Write, resp *upstream.Response) {
	if resp.StatusCode/100 != 2 || w.Effect != process.Renews && w.Effect != process.RequestsToken || x.r.URL.Query().Has("dryRun") {
		return
	}
	if w.Effect == process.RequestsToken {
		x.visit.GotToken(serviceaccount.MakeUsername(w.Object.Namespace, w.Object.Name))
	} else if lease, ok := electionLease(resp.Head); ok {
		x.visit.Holds(lease)
	}
}

// electionLease reads a Lease that has a holder and does not belong to a node.
func electionLease(object []byte) (ledger.HeldLease, bool) {
	var lease coordinationv1.Lease
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(object, nil, &lease); err != nil {
		return ledger.HeldLease{}, false
	}
	held := ledger.HeldLease{
		Namespace: lease.Namespace, Name: lease.Name, Holder: ptr.Deref(lease.Spec.HolderIdentity, ""),
		Seconds: ptr.Deref(lease.Spec.LeaseDurationSeconds, 0),
	}
	ofNode := slices.ContainsFunc(lease.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" })
	return held, held.Holder != "" && len(held.Holder) <= maxHolder && !ofNode
}

// patchedHolder returns the holder that a patch of a Lease sets, if it sets one.
func patchedHolder(patch []byte) (holder string, set bool) {
	var merge coordinationv1.Lease
	if yaml.Unmarshal(patch, &merge) == nil {
		return ptr.Deref(merge.Spec.HolderIdentity, ""), merge.Spec.HolderIdentity != nil
	}
	var operations []struct {
		Op    string          `json:"op"`
		Path  string          `json:"path"`
		Value json.RawMessage `json:"value"`
	}
	_ = json.Unmarshal(patch, &operations) // The apiserver will say what is wrong with it.
	for _, operation := range operations {
		if operation.Path == "/spec/holderIdentity" && operation.Op != "test" {
			holder, set = "", true
			_ = json.Unmarshal(operation.Value, &holder)
		}
	}
	return holder, set
}
