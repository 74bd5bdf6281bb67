package delivery

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// A Part is some of a resource's objects. An empty field stands for any.
type Part struct{ Namespace, Name string }

func (p Part) overlaps(other Part) bool {
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	return agree(p.Namespace, other.Namespace) && agree(p.Name, other.Name)
}

// A Selection is the objects that a watch asks for. A selector may be nil.
type Selection struct {
	Resource schema.GroupResource
	Part
	Labels labels.Selector
	Fields fields.Selector
}

// A Kind is what a write's answer says of its effect.
type Kind int

// The kinds.
const (
	// Unknown is for an answer that does not show the object, as to an eviction or a deletecollection.
	Unknown Kind = iota
	Created
	Updated
	Deleted
)

// A Change is a committed write.
type Change struct {
	Kind Kind
	Part
	UID string
	// Revision is set if the object was created or updated.
	Revision consistency.Revision
	// Labels returns the object's labels afterwards, if they are known. It may be nil.
	Labels func() (_ labels.Set, known bool)
}

// An answer is one that pawl may not be able to give without asking an apiserver.
type answer int

const (
	no answer = iota
	maybe
	yes
)

// shows says whether a watch gets an event for a change.
func (s Selection) shows(c Change) answer {
	switch matches := s.matches(c); {
	case !s.covers(c.Part):
		return no
	case c.Kind == Unknown, matches == no && c.Kind != Created:
		// An object that leaves a selector is shown as deleted, and only the client knows whether it was in it.
		return maybe
	default:
		return matches
	}
}

// covers judges by namespace and name, which no write changes.
func (s Selection) covers(part Part) bool {
	if s.Fields == nil {
		return s.overlaps(part)
	}
	known := fields.Set{"metadata.namespace": part.Namespace, "metadata.name": part.Name}
	for _, r := range s.Fields.Requirements() {
		if value := known[r.Field]; value != "" && (value == r.Value) == (r.Operator == "!=") {
			return false
		}
	}
	return s.overlaps(part)
}

// matches says whether the object, as the change leaves it, has the labels and the other fields that are selected.
func (s Selection) matches(c Change) answer {
	matches := yes
	if s.Labels != nil && !s.Labels.Empty() {
		matches = maybe
		if c.Labels != nil {
			if set, known := c.Labels(); known && !s.Labels.Matches(set) {
				return no
			} else if known {
				matches = yes
			}
		}
	}
	if s.Fields != nil {
		for _, r := range s.Fields.Requirements() {
			if r.Field != "metadata.name" && (r.Field != "metadata.namespace" || c.Namespace == "") {
				return maybe
			}
		}
	}
	return matches
}
