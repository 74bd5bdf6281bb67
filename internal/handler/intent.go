package handler

import (
	"bytes"
	"encoding/json"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// maxHolder bounds the identities that pawl remembers. The apiserver sets no limit.
const maxHolder = 1024

// With no type registered, this decodes JSON, YAML or protobuf into any, whatever API version the body names.
var decoder = serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer()

// intent says what a write would do.
func (x *exchange) intent(body []byte) process.Write {
	scope := x.scope()
	w := process.Write{Object: ledger.Key{
		Resource: ledger.Resource{Group: x.resource.Group, Name: x.resource.Resource}, Namespace: scope.Namespace, Name: scope.Name,
	}}
	switch {
	case x.info.Verb == "deletecollection":
		w.Effect = process.DeletesAll
	case x.info.Verb == "delete", x.evicts():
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

func (x *exchange) evicts() bool { return x.resource == pods && x.info.Subresource == "eviction" }

// committed reports whether a write succeeded and is known to be no dry run, which echoes the revision that it was sent.
func (x *exchange) committed(body []byte, resp *upstream.Response) bool {
	switch {
	case resp.StatusCode/100 != 2, x.r.URL.RawQuery != "" && x.r.URL.Query().Has("dryRun"):
		return false
	case x.evicts():
		var eviction policyv1.Eviction
		return runtime.DecodeInto(decoder, body, &eviction) == nil && (eviction.DeleteOptions == nil || len(eviction.DeleteOptions.DryRun) == 0)
	case x.info.Verb == "delete" && len(body) > 0:
		var options metav1.DeleteOptions
		return runtime.DecodeInto(decoder, body, &options) == nil && len(options.DryRun) == 0
	}
	return true
}

// wrote tells the caller's process what a committed write has given it.
func (x *exchange) wrote(w process.Write, answer []byte) {
	switch w.Effect {
	case process.RequestsToken:
		x.visit.GotToken(serviceaccount.MakeUsername(w.Object.Namespace, w.Object.Name))
	case process.Renews:
		if lease, ok := electionLease(answer); ok {
			x.visit.Holds(lease)
		}
	}
}

// electionLease reads a Lease that has a holder and does not belong to a node.
func electionLease(object []byte) (ledger.HeldLease, bool) {
	var lease coordinationv1.Lease
	if runtime.DecodeInto(decoder, object, &lease) != nil {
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
