// Package wire reads and writes Kubernetes lists, watch events and Status objects, in JSON and
// protobuf, without decoding the objects inside them.
//
// The readers check framing and the fields that they return, and skip the rest: an object's bytes
// pass through as the apiserver wrote them, including fields newer than pawl. No input makes them
// panic, recurse or hold more than MaxObjectSize.
package wire

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// MaxObjectSize bounds one list item or watch event. It is twice what client-go accepts in a watch.
const MaxObjectSize = 32 << 20

var (
	// ErrMalformed reports bytes that are not what their encoding promises.
	ErrMalformed = errors.New("malformed Kubernetes message")
	// ErrTooLarge reports an item or event above MaxObjectSize.
	ErrTooLarge = fmt.Errorf("object is larger than %d MiB", MaxObjectSize>>20)

	errEncoding = errors.New("the encoding is neither JSON nor protobuf")
)

func malformed(what string) error { return fmt.Errorf("%w: %s", ErrMalformed, what) }

// Encoding is a media type, as far as pawl can read it.
type Encoding int

// The encodings. YAML, CBOR and all others are Unknown.
const (
	Unknown Encoding = iota
	JSON
	Protobuf
)

// EncodingOf returns the encoding that a response's Content-Type names. Parameters are ignored.
func EncodingOf(contentType string) Encoding {
	mediaType, _, _ := strings.Cut(contentType, ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case runtime.ContentTypeJSON:
		return JSON
	case runtime.ContentTypeProtobuf:
		return Protobuf
	default:
		return Unknown
	}
}

// ContentType returns the Content-Type of an object or a list. For Unknown it is JSON's.
func (e Encoding) ContentType() string {
	if e == Protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

// WatchContentType returns the Content-Type of a watch stream.
func (e Encoding) WatchContentType() string {
	if e == Protobuf {
		return runtime.ContentTypeProtobuf + ";stream=watch"
	}
	return runtime.ContentTypeJSON
}

func (e Encoding) String() string {
	switch e {
	case JSON:
		return "json"
	case Protobuf:
		return "protobuf"
	default:
		return "unknown"
	}
}

// Type is an object's apiVersion and kind.
type Type struct{ APIVersion, Kind string }

var statusType = Type{APIVersion: "v1", Kind: "Status"}

// IsTable reports whether t is a meta.k8s.io Table.
func (t Type) IsTable() bool {
	return t.Kind == "Table" && strings.HasPrefix(t.APIVersion, "meta.k8s.io/")
}

// Meta is the part of an object's metadata that pawl acts on.
type Meta struct {
	Namespace, Name, UID, ResourceVersion string
	// Deleting is set if the object has a deletionTimestamp.
	Deleting bool
	// InitialEventsEnd is set on the bookmark that closes a streaming list's opening events.
	InitialEventsEnd bool
}

// Inspect reads one standalone object. A Table gives its own resourceVersion and the rest from its
// first row's object; a list gives only its resourceVersion; a Status gives an empty Meta.
func Inspect(e Encoding, object []byte) (Type, Meta, error) {
	switch e {
	case JSON:
		s := scanner{data: object}
		s.value()
		if s.end(); s.err != nil {
			return Type{}, Meta{}, s.err
		}
		return inspectJSON(object)
	case Protobuf:
		return inspectProtobuf(object)
	default:
		return Type{}, Meta{}, errEncoding
	}
}
