package manifests

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	namespaces  = "namespaces"
	definitions = "customresourcedefinitions.apiextensions.k8s.io"
)

// WorthSaving reports false for resources that tell only of a moment, or that an apiserver keeps for itself. Putting
// them back would do harm: an old Lease unseats a leader, and an IPAddress takes the address of its own Service.
func WorthSaving(resource schema.GroupResource) bool {
	switch resource.String() {
	case "events", "events.events.k8s.io", "leases.coordination.k8s.io", "leasecandidates.coordination.k8s.io",
		"ipaddresses.networking.k8s.io", "storageversions.internal.apiserver.k8s.io":
		return false
	}
	return true
}

// first is, in order, what other objects cannot be created or started without.
var first = []string{
	namespaces, definitions, "priorityclasses.scheduling.k8s.io", "runtimeclasses.node.k8s.io", "storageclasses.storage.k8s.io",
	"servicecidrs.networking.k8s.io", "serviceaccounts", "clusterroles.rbac.authorization.k8s.io", "roles.rbac.authorization.k8s.io",
	"clusterrolebindings.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io", "secrets", "configmaps",
	"persistentvolumes", "persistentvolumeclaims", "services",
}

// last is what would refuse the other objects: a quota until it has been counted, a webhook until its pods run.
var last = []string{
	"limitranges", "resourcequotas", "apiservices.apiregistration.k8s.io",
	"mutatingadmissionpolicybindings.admissionregistration.k8s.io", "validatingadmissionpolicybindings.admissionregistration.k8s.io",
	"mutatingwebhookconfigurations.admissionregistration.k8s.io", "validatingwebhookconfigurations.admissionregistration.k8s.io",
}

// rank orders resources for "kubectl apply".
func rank(resource string) int {
	if i := slices.Index(first, resource); i >= 0 {
		return i - len(first)
	}
	return slices.Index(last, resource) + 1
}
