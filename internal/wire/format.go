package wire

import "bytes"

// Format says how an apiserver writes one resource, so that lists and standalone objects can be
// assembled from stored items, byte for byte as it would.
type Format struct {
	Encoding   Encoding
	List, Item Type
	// Custom is set for custom resources, whose keys are sorted and whose items state their type.
	Custom bool
	// SelfLinks is set if lists state their own path.
	SelfLinks bool
}

// Format returns the format of the list. It is complete after io.EOF.
func (l *ListReader) Format() Format {
	return Format{Encoding: l.encoding, List: l.head.Type, Item: l.head.ItemType(), Custom: l.custom, SelfLinks: l.head.SelfLink != ""}
}

// ItemOf returns a copy of a standalone object, as a list holds it.
func (f Format) ItemOf(object []byte) ([]byte, error) {
	switch {
	case f.Encoding == Protobuf:
		var p parser
		_, raw := p.unwrap(object)
		return bytes.Clone(raw), p.err
	case f.Custom:
		return bytes.Clone(object), nil
	}
	members, ok := bytes.CutPrefix(object, append(appendTypeJSON(nil, f.Item), ','))
	if !ok {
		return nil, malformed("an object does not start with the type " + f.Item.Kind)
	}
	return append([]byte{'{'}, members...), nil
}

// AppendObject appends an item as a standalone object. The item must have metadata.
func (f Format) AppendObject(dst, item []byte) []byte {
	switch {
	case f.Encoding == Protobuf:
		return appendEnvelope(dst, f.Item, item)
	case f.Custom:
		return append(dst, item...)
	default:
		return append(append(appendTypeJSON(dst, f.Item), ','), item[1:]...)
	}
}

// ItemSize returns how many bytes AppendItem adds.
func (f Format) ItemSize(item []byte, first bool) int {
	switch {
	case f.Encoding == Protobuf:
		return fieldSize(len(item))
	case first:
		return len(item)
	default:
		return len(item) + 1
	}
}

// AppendItem appends an item of a list, with what separates it from the one before.
func (f Format) AppendItem(dst, item []byte, first bool) []byte {
	if f.Encoding == Protobuf {
		return appendField(dst, listItems, item)
	}
	if !first {
		dst = append(dst, ',')
	}
	return append(dst, item...)
}

// ListEnds returns what comes before and after the items of the complete list at path.
// Their total ItemSize is size.
func (f Format) ListEnds(path, resourceVersion string, size int) (head, tail []byte) {
	if !f.SelfLinks {
		path = ""
	}
	head = make([]byte, 0, 128)
	switch {
	case f.Encoding == Protobuf:
		meta := appendField(appendField(make([]byte, 0, 32), listSelfLink, path), listResourceVersion, resourceVersion)
		meta = appendField(meta, listContinue, "")
		head = appendEnvelopeHead(head, f.List, fieldSize(len(meta))+size)
		return appendField(head, objectMetadata, meta), []byte(envelopeEnd)
	case f.Custom:
		head = appendString(append(head, `{"apiVersion":`...), f.List.APIVersion)
		tail = appendString(append(make([]byte, 0, 128), `],"kind":`...), f.List.Kind)
		tail = appendString(append(tail, `,"metadata":{"continue":"","resourceVersion":`...), resourceVersion)
		if path != "" {
			tail = appendString(append(tail, `,"selfLink":`...), path)
		}
		return append(head, `,"items":[`...), append(tail, "}}\n"...)
	default:
		head = append(appendTypeJSON(head, f.List), `,"metadata":{`...)
		if path != "" {
			head = append(appendString(append(head, `"selfLink":`...), path), ',')
		}
		head = appendString(append(head, `"resourceVersion":`...), resourceVersion)
		return append(head, `},"items":[`...), []byte("]}\n")
	}
}
