package wire

import (
	"encoding/binary"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// frameHeadSize is the length prefix of a protobuf event in an HTTP stream.
const frameHeadSize = 4

// Event is one watch event.
type Event struct {
	Type watch.EventType
	Kind Type
	Meta Meta
	// Object is standalone. It is valid until the next call of Next.
	Object []byte
}

// EventReader reads a watch stream. While it waits between events it holds 512 bytes.
type EventReader struct {
	src      source
	encoding Encoding
	err      error
}

// NewEventReader returns a reader of the events in r.
func NewEventReader(r io.Reader, e Encoding) *EventReader {
	return &EventReader{src: source{r: r, idle: make([]byte, idleBufferSize)}, encoding: e}
}

// Next returns an event as soon as its last byte has arrived. It returns io.EOF only between events.
func (r *EventReader) Next() (Event, error) {
	if r.err != nil {
		return Event{}, r.err
	}
	var event Event
	switch r.encoding {
	case JSON:
		event, r.err = r.nextJSON()
	case Protobuf:
		event, r.err = r.nextProtobuf()
	default:
		r.err = errEncoding
	}
	if r.err == nil && event.Type == "" {
		r.err = malformed("not a watch event")
	}
	return event, r.err
}

func (r *EventReader) nextJSON() (event Event, err error) {
	if _, err := r.src.peek(); err != nil {
		return Event{}, err
	}
	message, err := r.src.value()
	if err != nil {
		return Event{}, err
	}
	s := scanner{data: message}
	for key := range s.members() {
		switch string(key) {
		case "type":
			event.Type = eventTypeOf(s.text())
		case "object":
			event.Object = s.value()
		}
	}
	if s.err != nil {
		return Event{}, s.err
	}
	if len(event.Object) == 0 || event.Object[0] != '{' {
		return Event{}, malformed("not a watch event")
	}
	event.Kind, event.Meta, err = inspectJSON(event.Object)
	return event, err
}

func (r *EventReader) nextProtobuf() (event Event, err error) {
	if err := r.src.more(); err != nil {
		return Event{}, err
	}
	head, err := r.src.next(frameHeadSize)
	if err != nil {
		return Event{}, err
	}
	message, err := r.src.next(uint64(binary.BigEndian.Uint32(head)))
	if err != nil {
		return Event{}, err
	}
	var p parser
	event.Type = eventTypeOf(p.field(message, eventType))
	event.Object = p.field(p.field(message, eventObject), extensionRaw)
	if p.err != nil {
		return Event{}, p.err
	}
	event.Kind, event.Meta, err = inspectProtobuf(event.Object)
	return event, err
}

// eventTypeOf returns the empty type for a name that no client would accept.
func eventTypeOf(name []byte) watch.EventType {
	for _, t := range [...]watch.EventType{watch.Modified, watch.Added, watch.Deleted, watch.Bookmark, watch.Error} {
		if string(name) == string(t) {
			return t
		}
	}
	return ""
}

// AppendEvent appends an event without framing, as a WebSocket message holds it.
func AppendEvent(dst []byte, e Encoding, t watch.EventType, object []byte) []byte {
	if e == Protobuf {
		dst = appendField(dst, eventType, string(t))
		dst = appendFieldHead(dst, eventObject, fieldSize(len(object)))
		return appendField(dst, extensionRaw, object)
	}
	dst = appendString(append(dst, `{"type":`...), string(t))
	return append(appendLine(append(dst, `,"object":`...), object), "}\n"...)
}

// AppendFrame appends an event framed for an HTTP stream.
func AppendFrame(dst []byte, e Encoding, t watch.EventType, object []byte) []byte {
	if e != Protobuf {
		return AppendEvent(dst, e, t, object)
	}
	head := len(dst)
	dst = AppendEvent(binary.BigEndian.AppendUint32(dst, 0), e, t, object)
	binary.BigEndian.PutUint32(dst[head:], uint32(len(dst)-head-frameHeadSize))
	return dst
}

// Bookmark returns the object of a BOOKMARK event in a watch of objects of type t.
func Bookmark(e Encoding, t Type, resourceVersion string, initialEventsEnd bool) []byte {
	if e == Protobuf {
		meta := appendField(nil, metaResourceVersion, resourceVersion)
		if initialEventsEnd {
			annotation := appendField(appendField(nil, mapKey, metav1.InitialEventsAnnotationKey), mapValue, "true")
			meta = appendField(meta, metaAnnotations, annotation)
		}
		return appendEnvelope(nil, t, appendField(nil, objectMetadata, meta))
	}
	if t.IsTable() {
		// A Table has no annotations, so the apiserver puts this one on a row's object.
		var row []byte
		if initialEventsEnd {
			object := Bookmark(e, Type{APIVersion: t.APIVersion, Kind: "PartialObjectMetadata"}, resourceVersion, true)
			row = append(append([]byte(`{"cells":[],"object":`), object...), '}')
		}
		return appendTable(nil, t, resourceVersion, nil, row)
	}
	object := appendString(append(appendTypeJSON(nil, t), `,"metadata":{"resourceVersion":`...), resourceVersion)
	if initialEventsEnd {
		object = append(object, `,"annotations":{"`+metav1.InitialEventsAnnotationKey+`":"true"}`...)
	}
	return append(object, "}}"...)
}
