package proxy

import (
	"encoding/json"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// maxHolder bounds the identities that pawl remembers. The apiserver sets no limit.
const maxHolder = 1024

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
