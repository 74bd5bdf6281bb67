package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// The fields that the cache can select by.
const (
	fieldName      = "metadata.name"
	fieldNamespace = "metadata.namespace"
	fieldNode      = "spec.nodeName"
)

// A selector says which objects a request is about.
type selector struct {
	// An object must have these, where they are set. The store looks objects up by them.
	namespace, name string
	terms           []term

	// The rest is tested on each object.
	labels labels.Requirements
	fields fields.Requirements

	// namespaced is set if the request is only valid for a namespaced resource.
	namespaced bool
}

// newSelector reports false for whatever an apiserver might refuse, or select differently.
func newSelector(namespace, name, labelSelector, fieldSelector string, isPod bool) (selector, bool) {
	s := selector{namespace: namespace, name: name, namespaced: namespace != ""}
	ok := s.addFields(fieldSelector, isPod) && s.addLabels(labelSelector)
	return s, ok && len(content.IsPathSegmentName(s.namespace)) == 0 && len(content.IsPathSegmentName(s.name)) == 0
}

func (s *selector) addLabels(labelSelector string) bool {
	if labelSelector == "" {
		return true
	}
	requirements, err := labels.ParseToRequirements(labelSelector)
	for _, r := range requirements {
		equality := r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals || r.Operator() == selection.In
		if values := r.ValuesUnsorted(); equality && len(values) == 1 {
			s.terms = append(s.terms, termOf(r.Key(), values[0]))
		} else {
			s.labels = append(s.labels, r)
		}
	}
	return err == nil
}

func (s *selector) addFields(fieldSelector string, isPod bool) bool {
	if fieldSelector == "" {
		return true
	}
	parsed, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return false
	}
	for _, r := range parsed.Requirements() {
		if !s.addField(r, isPod) {
			return false
		}
	}
	return true
}

func (s *selector) addField(r fields.Requirement, isPod bool) bool {
	var exactly *string
	switch {
	case r.Field == fieldName:
		exactly = &s.name
	case r.Field == fieldNamespace:
		exactly, s.namespaced = &s.namespace, true
	case r.Field != fieldNode || !isPod:
		return false
	}
	switch {
	case r.Operator == selection.NotEquals:
		s.fields = append(s.fields, r)
	case exactly == nil:
		s.terms = append(s.terms, termOf(nodeLabel, r.Value))
	case r.Value == "" || *exactly != "" && *exactly != r.Value:
		return false
	default:
		*exactly = r.Value
	}
	return true
}

// onlyKey returns the one key that the selector can match, if it names it.
func (s *selector) onlyKey() (string, bool) {
	return keyOf(s.namespace, s.name), s.namespace != "" && s.name != ""
}

func (s *selector) matches(o *object) bool {
	for _, t := range s.terms {
		if !slices.Contains(o.terms, t) {
			return false
		}
	}
	for i := range s.labels {
		if !s.labels[i].Matches(o) {
			return false
		}
	}
	if s.namespace == "" && s.name == "" && len(s.fields) == 0 {
		return true
	}
	namespace, name := o.names()
	if s.namespace != "" && s.namespace != namespace || s.name != "" && s.name != name {
		return false
	}
	return !slices.ContainsFunc(s.fields, func(unwanted fields.Requirement) bool {
		switch unwanted.Field {
		case fieldName:
			return name == unwanted.Value
		case fieldNamespace:
			return namespace == unwanted.Value
		default:
			return o.Get(nodeLabel) == unwanted.Value
		}
	})
}
