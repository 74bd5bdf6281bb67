package wire

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// protobufPlace is how far a ListReader has come in a protobuf list.
type protobufPlace struct {
	opened  bool // past the magic number
	listEnd int  // where in the stream the envelope's content ends; 0 before it starts
}

func (l *ListReader) nextProtobuf() (Item, error) {
	var p parser
	for p.err == nil {
		number, value, err := l.listField()
		if err != nil {
			return Item{}, err
		}
		switch number {
		case listItems:
			item := Item{Meta: p.meta(value), Raw: value}
			return item, p.err
		case objectMetadata:
			l.head.ResourceVersion = string(p.field(value, listResourceVersion))
			l.head.SelfLink = string(p.field(value, listSelfLink))
			l.head.Continue = string(p.field(value, listContinue))
		}
	}
	return Item{}, p.err
}

// listField reads the next field of the list inside the envelope.
func (l *ListReader) listField() (protowire.Number, []byte, error) {
	for l.src.consumed >= l.protobuf.listEnd {
		if err := l.envelopeField(); err != nil {
			return 0, nil, err
		}
	}
	number, size, err := l.fieldHead()
	if err != nil {
		return 0, nil, err
	}
	value, err := l.src.next(size)
	if err == nil && l.src.consumed > l.protobuf.listEnd {
		err = malformed("a field runs past the end of the list")
	}
	return number, value, err
}

// envelopeField reads one field of the envelope, or only the head of the one that holds the list.
func (l *ListReader) envelopeField() error {
	if err := l.openEnvelope(); err != nil {
		return err
	}
	if err := l.src.more(); err != nil {
		if l.protobuf.listEnd == 0 {
			return cut(err)
		}
		l.src.moveTo(nil)
		return err
	}
	number, size, err := l.fieldHead()
	if err != nil {
		return err
	}
	if number == envelopeRaw {
		if !l.head.isList() || size > math.MaxInt-uint64(l.src.consumed) {
			return malformed("not a list")
		}
		l.protobuf.listEnd = l.src.consumed + int(size)
		return nil
	}
	value, err := l.src.next(size)
	if err != nil || number != envelopeType {
		return err
	}
	var p parser
	l.head.Type = p.typeMeta(value)
	return p.err
}

func (l *ListReader) openEnvelope() error {
	if l.protobuf.opened {
		return nil
	}
	l.protobuf.opened = true
	prefix, err := l.src.next(uint64(len(magic)))
	if err == nil && string(prefix) != magic {
		return malformed("no protobuf envelope")
	}
	return err
}

// fieldHead reads a field up to its content, and returns the content's size. A varint has none.
func (l *ListReader) fieldHead() (number protowire.Number, size uint64, err error) {
	tag, err := binary.ReadUvarint(&l.src)
	if err != nil {
		return 0, 0, err
	}
	if size, err = binary.ReadUvarint(&l.src); err != nil {
		return 0, 0, err
	}
	switch number, kind := protowire.DecodeTag(tag); kind {
	case protowire.BytesType:
		return number, size, nil
	case protowire.VarintType:
		return 0, 0, nil
	default:
		return 0, 0, malformed("bad protobuf field")
	}
}
