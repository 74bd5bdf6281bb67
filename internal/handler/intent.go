package handler

import (
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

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
	case x.resource == leases:
		var lease process.Lease
		if lease, w.Effect = x.leaseWrite(body); w.Effect == process.Renews {
			w.Holder, w.Object.Name = lease.Holder, lease.Name.Name
		}
	}
	return w
}

func (x *exchange) evicts() bool { return x.resource == pods && x.info.Subresource == "eviction" }

// committed reports whether a write succeeded and is known to be no dry run, which echoes the revision that it was sent.
func (x *exchange) committed(body []byte, resp *upstream.Response) bool {
	return resp.StatusCode/100 == 2 && x.isReal(body)
}

// isReal reports whether a write is known to be no dry run.
func (x *exchange) isReal(body []byte) bool {
	switch {
	case x.r.URL.RawQuery != "" && x.r.URL.Query().Has("dryRun"):
		return false
	case x.evicts():
		var eviction policyv1.Eviction
		return runtime.DecodeInto(decoder, body, &eviction) == nil && (eviction.DeleteOptions == nil || len(eviction.DeleteOptions.DryRun) == 0)
	case (x.info.Verb == "delete" || x.info.Verb == "deletecollection") && len(body) > 0:
		var options metav1.DeleteOptions
		return runtime.DecodeInto(decoder, body, &options) == nil && len(options.DryRun) == 0
	}
	return true
}

// wrote tells the caller's process what a committed write has given it.
func (x *exchange) wrote(w process.Write, e election, answer []byte) {
	switch w.Effect {
	case process.RequestsToken:
		x.visit.GotToken(serviceaccount.MakeUsername(w.Object.Namespace, w.Object.Name))
	case process.Renews:
		if lease, ok := decodeLease(answer); ok && holderOf(lease) != "" {
			x.elected(e, lease)
		}
	}
}
