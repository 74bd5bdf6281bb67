package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	namespace = "default"
	// sideLabel is what selectors match, and writeAnnotation holds history.Object's Write.
	sideLabel, writeAnnotation = "side", "write"
)

// A resource is one that the workload uses.
type resource struct {
	group, kind, name string
	// protobuf is set for a built-in resource.
	protobuf bool
}

var (
	configMaps = resource{kind: "ConfigMap", name: "configmaps", protobuf: true}
	widgets    = resource{group: "robustness.example.com", kind: "Widget", name: "widgets"}
	resources  = []resource{configMaps, widgets}

	// Few names make clients meet on the same objects.
	names = []string{"a", "b", "c", "d", "e", "f"}
	sides = []string{"left", "right"}
)

func (r resource) path() string {
	if r.group == "" {
		return "/api/v1/namespaces/" + namespace + "/" + r.name
	}
	return "/apis/" + r.group + "/v1/namespaces/" + namespace + "/" + r.name
}

// etcdPrefix starts the keys of the resource's objects.
func (r resource) etcdPrefix() string {
	if r.group == "" {
		return "/registry/" + r.name + "/" + namespace + "/"
	}
	return "/registry/" + r.group + "/" + r.name + "/" + namespace + "/"
}

// manifest serves as a whole object and as a merge patch.
func (r resource) manifest(name, side string, write int64) []byte {
	return fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"labels":{%q:%q},"annotations":{%q:"%d"}}}`,
		metav1.GroupVersion{Group: r.group, Version: "v1"}, r.kind, name, sideLabel, side, writeAnnotation, write)
}

// A message is an API type with protobuf code.
type message interface{ Unmarshal([]byte) error }

// decode reads JSON or Kubernetes' protobuf envelope. It uses nothing of pawl's, whose mistakes it must not share.
// Any object decodes as a PartialObjectMetadata, and any list as a list of them.
func decode(data []byte, into message) error {
	envelope, isProtobuf := bytes.CutPrefix(data, []byte("k8s\x00"))
	if !isProtobuf {
		return json.Unmarshal(data, into)
	}
	var unknown runtime.Unknown
	return errors.Join(unknown.Unmarshal(envelope), into.Unmarshal(unknown.Raw))
}

func objectOf(meta metav1.Object) history.Object {
	return history.Object{
		Name: meta.GetName(), Revision: number(meta.GetResourceVersion()),
		Write: number(meta.GetAnnotations()[writeAnnotation]), Side: meta.GetLabels()[sideLabel],
	}
}

// number gives 0 for anything else, which no validator accepts as a revision.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
