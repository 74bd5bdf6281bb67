package handler

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// maxHolder bounds the identities that pawl remembers. The apiserver sets no limit.
const maxHolder = 1024

// leaseWrite reads a create, an update or a patch of a Lease. A patch that renews may leave the holder out.
func (x *exchange) leaseWrite(body []byte) (process.Lease, process.Effect) {
	if x.info.Namespace == corev1.NamespaceNodeLease {
		return process.Lease{}, process.Changes
	}
	lease, ok := &coordinationv1.Lease{}, true
	setsHolder, renews := true, false
	if x.info.Verb == "patch" {
		spec := patchedSpec(body)
		_, setsHolder = spec["holderIdentity"]
		_, renews = spec["renewTime"]
		fields, _ := json.Marshal(spec)         // It came from JSON.
		_ = json.Unmarshal(fields, &lease.Spec) // The apiserver will say what is wrong with it.
	} else {
		lease, ok = decodeLease(body)
	}
	if lease.Namespace = x.info.Namespace; x.info.Name != "" {
		lease.Name = x.info.Name
	}
	switch {
	case !ok, !setsHolder && !renews:
		return process.Lease{}, process.Changes
	case setsHolder && holderOf(lease) == "":
		return x.recordOf(lease), process.Releases
	}
	return x.recordOf(lease), process.Renews
}

// patchedSpec returns the fields of a Lease's spec that a patch of any type sets or removes.
func patchedSpec(patch []byte) map[string]json.RawMessage {
	var merge struct {
		Spec map[string]json.RawMessage `json:"spec"`
	}
	if object, err := yaml.YAMLToJSON(patch); err == nil && json.Unmarshal(object, &merge) == nil {
		return merge.Spec
	}
	var operations []struct {
		Op    string          `json:"op"`
		Path  string          `json:"path"`
		Value json.RawMessage `json:"value"`
	}
	_ = json.Unmarshal(patch, &operations) // The apiserver will say what is wrong with it.
	spec := map[string]json.RawMessage{}
	for _, operation := range operations {
		if parent, field := path.Split(operation.Path); parent == "/spec/" && operation.Op != "test" {
			spec[field] = operation.Value
		} else if operation.Path == "/spec" && operation.Op != "test" {
			_ = json.Unmarshal(operation.Value, &spec)
		}
	}
	return spec
}

// decodeLease reads a Lease, and reports whether it is an election's and not a node's.
func decodeLease(object []byte) (_ *coordinationv1.Lease, ok bool) {
	lease := &coordinationv1.Lease{}
	err := runtime.DecodeInto(decoder, object, lease)
	ofNode := slices.ContainsFunc(lease.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" })
	return lease, err == nil && !ofNode && len(holderOf(lease)) <= maxHolder
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

func (x *exchange) recordOf(lease *coordinationv1.Lease) process.Lease {
	name := types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
	return process.Lease{
		Name: name, Named: x.h.LeaderLeases.Has(name.String()), Holder: holderOf(lease), Version: lease.ResourceVersion,
		Duration: time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
		Renewed:  ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time,
	}
}

// readLease makes a quorum get with the caller's credential or, if that may not, with pawl's own. A process can write as
// many users, of which only one may read its Lease.
func (x *exchange) readLease(ctx context.Context, name types.NamespacedName) (process.Lease, error) {
	client := apiclient.Client{Pool: x.h.Upstreams, Credential: x.caller.Credential, Urgent: true}
	scope := upstream.Scope{Resource: leases.WithVersion("v1"), Namespace: name.Namespace, Name: name.Name}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	get := func(ctx context.Context) error {
		_, err := client.Decode(ctx, client.Request(apiclient.ObjectURL(scope, apiclient.Quorum), apiclient.Whole), lease)
		return err
	}
	// A credential is lent only while its request is open.
	lent, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()
	err := get(lent)
	if isDenied(err) || err != nil && x.ctx.Err() != nil {
		client.Credential = identity.Own()
		err = get(ctx)
	}
	if errors.Is(err, apiclient.ErrAbsent) {
		err = nil
	}
	return x.recordOf(lease), err
}

func isDenied(err error) bool {
	code := apiclient.CodeOf(err)
	return code == http.StatusForbidden || code == http.StatusUnauthorized
}
