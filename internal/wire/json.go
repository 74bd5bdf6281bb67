package wire

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// inspectJSON reads a standalone object whose framing has been checked.
func inspectJSON(object []byte) (Type, Meta, error) {
	t, m, err := headJSON(object, true)
	switch {
	case err != nil:
		return Type{}, Meta{}, err
	case t == statusType:
		return t, Meta{}, nil
	case t.IsTable():
		row, err := firstRow(object)
		row.ResourceVersion = m.ResourceVersion
		return t, row, err
	default:
		return t, m, nil
	}
}

// headJSON reads only as far into an object as its metadata and, if needed, its type.
func headJSON(object []byte, needType bool) (t Type, m Meta, err error) {
	s := scanner{data: object}
	hasMeta := false
	for key := range s.members() {
		switch string(key) {
		case "apiVersion":
			t.APIVersion = string(s.text())
		case "kind":
			t.Kind = string(s.text())
		case "metadata":
			m, hasMeta = s.meta(), true
		}
		if hasMeta && (!needType || t.APIVersion != "" && t.Kind != "") {
			break
		}
	}
	return t, m, s.err
}

func (s *scanner) meta() (m Meta) {
	for key := range s.members() {
		switch string(key) {
		case "name":
			m.Name = string(s.text())
		case "namespace":
			m.Namespace = string(s.text())
		case "uid":
			m.UID = string(s.text())
		case "resourceVersion":
			m.ResourceVersion = string(s.text())
		case "deletionTimestamp":
			m.Deleting = !s.null()
		case "annotations":
			for name := range s.members() {
				if string(name) == metav1.InitialEventsAnnotationKey {
					m.InitialEventsEnd = string(s.text()) == "true"
				}
			}
		}
	}
	return m
}

func firstRow(table []byte) (Meta, error) {
	s := scanner{data: table}
	if !s.find("rows") || !s.take('[') || s.take(']') {
		return Meta{}, s.err
	}
	return rowMeta(table[s.at:])
}

// rowMeta reads the metadata of a table row's object, which may be absent.
func rowMeta(row []byte) (m Meta, err error) {
	s := scanner{data: row}
	if s.find("object") && s.find("metadata") {
		m = s.meta()
	}
	return m, s.err
}

func appendString(dst []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(s) // a string always marshals
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), s...), '"')
}

// appendTypeJSON opens an object with its type, in the apiserver's order.
func appendTypeJSON(dst []byte, t Type) []byte {
	dst = appendString(append(dst, `{"kind":`...), t.Kind)
	return appendString(append(dst, `,"apiVersion":`...), t.APIVersion)
}

// appendLine appends a value without line breaks, because many clients split a watch at them.
func appendLine(dst, value []byte) []byte {
	value = bytes.TrimSpace(value)
	if bytes.IndexByte(value, '\n') >= 0 {
		if buf := bytes.NewBuffer(dst); json.Compact(buf, value) == nil {
			return buf.Bytes()
		}
	}
	return append(dst, value...)
}

// appendTypedJSON appends an object that lacks kind and apiVersion, with them.
func appendTypedJSON(dst []byte, t Type, object []byte) []byte {
	dst = appendTypeJSON(dst, t)
	brace := len(dst)
	dst = appendLine(dst, object)
	if s := (scanner{data: dst, at: brace + 1}); s.take('}') {
		return append(dst[:brace], '}')
	}
	dst[brace] = ','
	return dst
}

// appendTable appends a Table of at most one row, as a watch carries it.
func appendTable(dst []byte, t Type, resourceVersion string, columns, row []byte) []byte {
	if columns == nil {
		columns = []byte("null")
	}
	dst = append(appendTypeJSON(dst, t), `,"metadata":{"resourceVersion":`...)
	dst = append(appendString(dst, resourceVersion), `},"columnDefinitions":`...)
	dst = append(appendLine(dst, columns), `,"rows":[`...)
	return append(appendLine(dst, row), `]}`...)
}
