package survey

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// holder marks the Leases that pawl wrote, and renewedKey is the one key of its ConfigMaps.
	holder     = "pawl"
	renewedKey = "pawl.renewTime"
)

// A Heartbeat is the Lease or the ConfigMap that pawl writes, with the time of the write.
type Heartbeat struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              coordinationv1.LeaseSpec `json:"spec,omitzero"`
	Data              map[string]string        `json:"data,omitempty"`
	BinaryData        map[string][]byte        `json:"binaryData,omitempty"`
}

// NewHeartbeat returns the write that replaces exactly one version of the object, or creates it.
func NewHeartbeat(ref ledger.Ref, over consistency.Sighting, now time.Time) Heartbeat {
	h := Heartbeat{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
	if over.Exists() {
		h.UID, h.ResourceVersion = types.UID(over.UID), over.Revision.String()
	}
	if ref.Resource == rules.Leases {
		h.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(holder), RenewTime: new(metav1.NewMicroTime(now))}
	} else {
		h.Data = map[string]string{renewedKey: now.Format(time.RFC3339Nano)}
	}
	return h
}

// Sighting is zero if there was no object.
func (h Heartbeat) Sighting() consistency.Sighting {
	revision, _ := consistency.ParseRevision(h.ResourceVersion)
	return consistency.Sighting{UID: string(h.UID), Revision: revision}
}

// IsPawls reports whether writing over a ConfigMap would lose nobody's data.
func (h Heartbeat) IsPawls() bool {
	_, renewed := h.Data[renewedKey]
	return len(h.BinaryData) == 0 && (len(h.Data)+len(h.Annotations) == 0 || len(h.Data) == 1 && renewed)
}

// renewed is zero if somebody else wrote it.
func (h Heartbeat) renewed() time.Time {
	if s := h.Spec; s.RenewTime != nil && s.HolderIdentity != nil && *s.HolderIdentity == holder {
		return s.RenewTime.UTC()
	}
	renewed, _ := time.Parse(time.RFC3339Nano, h.Data[renewedKey])
	return renewed
}
