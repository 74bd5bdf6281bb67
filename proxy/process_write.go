package proxy

import (
	"bytes"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// This file is where a write meets a recovery.

var serviceAccounts = schema.GroupResource{Resource: "serviceaccounts"}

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

// mayWrite refuses a write that may rest on a lost history. The code is one on which no client library tries again.
func (p *Proxy) mayWrite(x *exchange, w process.Write) error {
	refusal := x.visit.Judge(w)
	if refusal != nil && !x.observe && p.pods.look(x.ctx, refusal.Pod) {
		refusal = x.visit.Judge(w)
	}
	if refusal == nil {
		return nil
	}
	p.status.telemetry.RecordRefusal(string(refusal.Reason), x.observe)
	if x.observe {
		return nil
	}
	write := fmt.Sprintf("%s %.320s %.320s by %s (%s)", x.info.Verb, x.resource, nameOf(w.Object), x.caller.User, refusal.Reason)
	x.visit.Refused(refusal, write)
	if p.status.events.Watched() {
		p.status.events.PublishPassing(&pawlv1.Event{
			Type: "WriteRefused", Incident: refusal.Incident, User: x.caller.User, Resource: fmt.Sprintf("%.320s", x.resource),
			Message: fmt.Sprintf("refused %s: %s", refusal.Process, write),
		})
	}
	message := refusal.Message
	if !x.caller.Proven() {
		message = "this write is refused"
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusLocked, Reason: "Locked", Message: "pawl: " + message,
	}}
}

func nameOf(key ledger.Key) string {
	if key.Namespace == "" {
		return key.Name
	}
	return key.Namespace + "/" + key.Name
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
