// Package ledger stores what pawl must remember to notice a rollback, and the incidents that it has opened.
//
// Records (high waters and the inventory) belong to one replica and live in its File. Incidents live in a Journal, which
// is that File unless replicas share one. No object's content is ever stored. The JSON names below are the stored format.
package ledger

import (
	"cmp"
	"path"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// Resource names a collection in storage, whatever its API version.
type Resource struct {
	Group string `json:"group,omitempty"`
	Name  string `json:"resource"`
}

// String is the name that kubectl takes, such as "deployments.apps".
func (r Resource) String() string {
	if r.Group == "" {
		return r.Name
	}
	return r.Name + "." + r.Group
}

// Compare orders resources by name, and then by group.
func (r Resource) Compare(other Resource) int {
	return cmp.Or(cmp.Compare(r.Name, other.Name), cmp.Compare(r.Group, other.Group))
}

// GroupResource returns the resource as client-go names it.
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}

// ResourceOf is the inverse of GroupResource.
func ResourceOf(r schema.GroupResource) Resource { return Resource{Group: r.Group, Name: r.Resource} }

// Key names an object. With an empty Name it stands for a collection, in one namespace or all.
type Key struct {
	Resource  Resource `json:"in"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name,omitempty"`
}

// Path is "namespace/name", or the name of a cluster-scoped object.
func (k Key) Path() string { return path.Join(k.Namespace, k.Name) }

func (k Key) String() string {
	if k.Name == "" {
		return k.Resource.String()
	}
	return k.Resource.String() + " " + k.Path()
}

// Ref is a Key with the API version at which pawl saw it, and so can read it again.
type Ref struct {
	Key
	Version string `json:"version"`
}

// State is what pawl last knew of an object's existence.
type State string

// The states.
const (
	Live State = ""
	// Deleting means that a delete was accepted, some time after the recorded revision.
	Deleting State = "deleting"
	// Deleted means that a watch reported a deletion at the recorded revision.
	Deleted State = "deleted"
	// Missing means that a check did not find the object, and found no evidence either.
	Missing State = "missing"
)

// Object is an entry of the inventory.
type Object struct {
	Ref
	consistency.Sighting
	State State `json:"state,omitempty"`
	// Noted is when pawl made this entry, in Unix milliseconds, or 0 if that is not known.
	Noted int64 `json:"noted,omitempty"`
}

// HighWater is the highest revision seen in a resource, and a collection that someone could list.
type HighWater struct {
	Ref
	Revision consistency.Revision `json:"revision"`
}

// Domain is the record of a set of resources that share storage. Its slices are shared: never change them in place.
type Domain struct {
	// Epoch counts the acknowledged incidents after which these records were reset.
	Epoch uint64 `json:"epoch,omitempty"`
	// Boundary is the highest revision of any earlier epoch.
	Boundary consistency.Revision `json:"boundary,omitempty"`
	// Backend is what serves the group that the domain is named after. It is empty while unknown.
	Backend string `json:"backend,omitempty"`
	// Watches were open when a check last passed.
	Watches Watches `json:"watches,omitzero"`
	// Beats say when the heartbeat was written, oldest first.
	Beats []Beats `json:"beats,omitempty"`
	// Unrecorded are the resources that have shown an object which the inventory cannot hold.
	Unrecorded []Resource `json:"unrecorded,omitempty"`
}

// Watches are the resources whose changes passed through pawl.
type Watches struct {
	Whole []Resource `json:"whole,omitempty"`
	// Partial ones were watched in some namespaces, or by name.
	Partial []Resource `json:"partial,omitempty"`
}

// Beats is an unbroken series of the heartbeat's writes.
type Beats struct {
	// First and Last are the renewTimes of its ends.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Longest is the most that passed from one renewTime until the next write was acknowledged.
	Longest time.Duration `json:"longest"`
}

// Summary is all records but the inventory.
type Summary struct {
	Domains    map[string]Domain `json:"domains,omitempty"`
	HighWaters []HighWater       `json:"highWaters,omitempty"`
	// Cluster is the kube-system namespace.
	Cluster consistency.Sighting `json:"cluster,omitzero"`
	// Heartbeat is the heartbeat's last acknowledged write.
	Heartbeat Object `json:"heartbeat,omitzero"`
}

// Records is what a replica has observed.
type Records struct {
	Summary Summary
	Objects []Object
}

// Batch is one atomic change of the records. Its Summary replaces the stored one, and its Objects are added.
type Batch struct {
	Records
	// Forget leaves the inventory.
	Forget []Key
	// Replace empties the inventory first.
	Replace bool
}
