package wire

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// magic opens every standalone protobuf object. A runtime.Unknown, the envelope, follows.
	magic = "k8s\x00"
	// envelopeEnd is the envelope's empty contentEncoding and contentType.
	envelopeEnd = "\x1a\x00\x22\x00"
)

// Field numbers, from apimachinery's generated.proto files.
const (
	envelopeType, envelopeRaw = 1, 2
	typeAPIVersion, typeKind  = 1, 2
	objectMetadata, listItems = 1, 2
	mapKey, mapValue          = 1, 2
	eventType, eventObject    = 1, 2
	extensionRaw              = 1

	listSelfLink, listResourceVersion, listContinue = 1, 2, 3

	podSpec, podSpecNodeName = 2, 10

	metaName              = 1
	metaNamespace         = 3
	metaUID               = 5
	metaResourceVersion   = 6
	metaDeletionTimestamp = 9
	metaLabels            = 11
	metaAnnotations       = 12
)

// parser walks protobuf messages that are all in memory, and keeps the first error.
type parser struct{ err error }

// fields yields a message's strings, bytes and messages, and skips its numbers.
func (p *parser) fields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, n := protowire.ConsumeTag(rest)
			var value []byte
			size := -1
			switch {
			case n < 0 || kind == protowire.StartGroupType:
			case kind == protowire.BytesType:
				value, size = protowire.ConsumeBytes(rest[n:])
			default:
				size = protowire.ConsumeFieldValue(number, kind, rest[n:])
			}
			if size < 0 {
				p.err = malformed("bad protobuf field")
				return
			}
			if kind == protowire.BytesType && !yield(number, value) {
				return
			}
			rest = rest[n+size:]
		}
	}
}

// field returns one field of a message, or nil.
func (p *parser) field(message []byte, want protowire.Number) (found []byte) {
	for number, value := range p.fields(message) {
		if number == want {
			found = value
		}
	}
	return found
}

func (p *parser) typeMeta(message []byte) Type {
	return Type{APIVersion: string(p.field(message, typeAPIVersion)), Kind: string(p.field(message, typeKind))}
}

// unwrap takes a standalone object out of its envelope.
func (p *parser) unwrap(object []byte) (Type, []byte) {
	envelope, ok := bytes.CutPrefix(object, []byte(magic))
	raw := p.field(envelope, envelopeRaw)
	if !ok || raw == nil {
		p.err = malformed("no protobuf envelope")
		return Type{}, nil
	}
	return p.typeMeta(p.field(envelope, envelopeType)), raw
}

// meta reads the metadata of an object without an envelope.
func (p *parser) meta(raw []byte) (m Meta) {
	for number, value := range p.fields(p.field(raw, objectMetadata)) {
		switch number {
		case metaName:
			m.Name = string(value)
		case metaNamespace:
			m.Namespace = string(value)
		case metaUID:
			m.UID = string(value)
		case metaResourceVersion:
			m.ResourceVersion = string(value)
		case metaDeletionTimestamp:
			m.Deleting = true
		case metaAnnotations:
			if string(p.field(value, mapKey)) == metav1.InitialEventsAnnotationKey {
				m.InitialEventsEnd = string(p.field(value, mapValue)) == "true"
			}
		}
	}
	return m
}

func inspectProtobuf(object []byte) (Type, Meta, error) {
	var p parser
	var m Meta
	t, raw := p.unwrap(object)
	switch {
	case t == statusType:
	case strings.HasSuffix(t.Kind, "List"):
		m.ResourceVersion = string(p.field(p.field(raw, objectMetadata), listResourceVersion))
	default:
		m = p.meta(raw)
	}
	if p.err != nil {
		return Type{}, Meta{}, p.err
	}
	return t, m, nil
}

// fieldSize is the encoded size of a field of n bytes whose number is below 16.
func fieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

func appendFieldHead(dst []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(size))
}

func appendField[T string | []byte](dst []byte, number protowire.Number, value T) []byte {
	return append(appendFieldHead(dst, number, len(value)), value...)
}

// appendEnvelopeHead appends all that comes before an object of the given size.
func appendEnvelopeHead(dst []byte, t Type, size int) []byte {
	dst = appendFieldHead(append(dst, magic...), envelopeType, fieldSize(len(t.APIVersion))+fieldSize(len(t.Kind)))
	dst = appendField(appendField(dst, typeAPIVersion, t.APIVersion), typeKind, t.Kind)
	return appendFieldHead(dst, envelopeRaw, size)
}

func appendEnvelope(dst []byte, t Type, raw []byte) []byte {
	return append(append(appendEnvelopeHead(dst, t, len(raw)), raw...), envelopeEnd...)
}

// replace returns a copy of a message with another value in one of its fields.
func (p *parser) replace(message []byte, number protowire.Number, value []byte) []byte {
	old := p.field(message, number)
	if old == nil {
		p.err = errNoResourceVersion
		return nil
	}
	// The old value is a slice of the message, so their capacities tell where it starts.
	end := cap(message) - cap(old) + len(old)
	start := end - fieldSize(len(old))
	return append(appendField(slices.Clone(message[:start]), number, value), message[end:]...)
}
