package wire

import (
	"errors"
	"io"
	"strings"
)

// ListHead is all of a list but its items.
type ListHead struct {
	Type
	ResourceVersion, Continue string
	// SelfLink is set by apiservers before 1.20.
	SelfLink string
	// Columns is a Table's columnDefinitions, as JSON.
	Columns []byte
	// Item is the type that the items state themselves, as custom resources do.
	Item Type
}

// ItemType returns the type of the objects in a watch of the same request.
func (h ListHead) ItemType() Type {
	if h.Item.Kind != "" {
		return h.Item
	}
	return Type{APIVersion: h.APIVersion, Kind: strings.TrimSuffix(h.Kind, "List")}
}

// Item is one item of a list, or one row of a Table.
type Item struct {
	Meta
	// Raw is the item as the list holds it. It is valid until the next call of Next.
	Raw []byte
}

// ListReader streams a list or a Table, holding one item at a time.
type ListReader struct {
	src      source
	encoding Encoding
	head     ListHead
	err      error

	json     jsonPlace
	protobuf protobufPlace
	custom   bool // the items came before the kind

	object      []byte
	sentColumns bool
}

// NewListReader returns a reader of the list in r. It reads at most one buffer ahead.
func NewListReader(r io.Reader, e Encoding) *ListReader {
	return &ListReader{src: source{r: r}, encoding: e}
}

// Next returns the next item. It returns io.EOF only after a whole list and the end of the stream;
// a body that is cut short gives io.ErrUnexpectedEOF or the stream's own error.
func (l *ListReader) Next() (Item, error) {
	if l.err != nil {
		return Item{}, l.err
	}
	var item Item
	switch l.encoding {
	case JSON:
		item, l.err = l.nextJSON()
	case Protobuf:
		item, l.err = l.nextProtobuf()
	default:
		l.err = errEncoding
	}
	return item, l.err
}

// Head returns what is known of the list so far. Custom resource lists state their revision after
// their items, so it is complete only after io.EOF.
func (l *ListReader) Head() ListHead { return l.head }

// Object returns an item as a watch event of the same request would carry it. The result is valid
// until the next call of Object.
func (l *ListReader) Object(it Item) ([]byte, error) {
	var err error
	if l.head.IsTable() {
		l.object = l.appendRow(l.object[:0], it)
	} else {
		l.object, err = AppendObject(l.object[:0], l.encoding, l.head.ItemType(), it.Raw)
	}
	return l.object, err
}

func (l *ListReader) appendRow(dst []byte, row Item) []byte {
	var columns []byte
	if !l.sentColumns {
		columns, l.sentColumns = l.head.Columns, true
	}
	revision := row.ResourceVersion
	if revision == "" {
		revision = l.head.ResourceVersion
	}
	return appendTable(dst, l.head.Type, revision, columns, row.Raw)
}

// AppendObject appends a list item of type t as a standalone object.
func AppendObject(dst []byte, e Encoding, t Type, item []byte) ([]byte, error) {
	if e == JSON {
		s := scanner{data: item}
		if s.peek() != '{' {
			return dst, malformed("a list item is not an object")
		}
		if s.find("kind") {
			return appendLine(dst, item), nil
		}
		if s.err != nil {
			return dst, s.err
		}
	}
	switch {
	case t.Kind == "":
		return dst, errors.New("neither the item nor the list before it states a kind")
	case e == JSON:
		return appendTypedJSON(dst, t, item), nil
	default:
		return appendEnvelope(dst, t, item), nil
	}
}

func (h ListHead) isList() bool { return strings.HasSuffix(h.Kind, "List") || h.IsTable() }
