package wire

import "bytes"

// jsonPlace is how far a ListReader has come in a JSON list.
type jsonPlace struct {
	opened   bool // past the list's opening brace
	hasItems bool // has met "items" or "rows"
	inItems  bool
	rows     bool
	comma    bool // a comma must come before the next member or item
}

func (l *ListReader) nextJSON() (Item, error) {
	at := &l.json
	if !at.opened {
		if err := l.src.expect('{'); err != nil {
			return Item{}, err
		}
		at.opened = true
	}
	for {
		more, err := l.nextElement()
		switch {
		case err != nil:
		case more && at.inItems:
			return l.itemJSON()
		case more:
			err = l.memberJSON()
		case at.inItems:
			at.inItems = false
		case !at.hasItems && !l.head.isList():
			err = malformed("not a list")
		default:
			err = l.src.end()
		}
		if err != nil {
			return Item{}, err
		}
	}
}

// nextElement moves to the next member of the list or the next item, if there is one.
func (l *ListReader) nextElement() (more bool, err error) {
	closer := byte('}')
	if l.json.inItems {
		closer = ']'
	}
	closed, err := l.src.accept(closer)
	if err == nil && !closed && l.json.comma {
		err = l.src.expect(',')
	}
	l.json.comma = true
	return !closed, err
}

func (l *ListReader) memberJSON() error {
	quoted, err := l.src.value()
	if err != nil {
		return err
	}
	name, err := unquote(quoted)
	if err != nil {
		return err
	}
	key := string(name)
	if err := l.src.expect(':'); err != nil {
		return err
	}
	if key == "items" || key == "rows" {
		return l.openItems(key == "rows")
	}
	value, err := l.src.value()
	if err != nil {
		return err
	}
	return l.head.setJSON(key, value)
}

func (l *ListReader) openItems(rows bool) error {
	opened, err := l.src.accept('[')
	if err != nil {
		return err
	}
	l.custom = l.head.Kind == ""
	l.json = jsonPlace{opened: true, hasItems: true, inItems: opened, rows: rows, comma: !opened}
	if opened {
		return nil
	}
	value, err := l.src.value()
	if err == nil && string(value) != "null" {
		return malformed("items is not an array")
	}
	return err
}

func (h *ListHead) setJSON(key string, value []byte) error {
	s := scanner{data: value}
	switch key {
	case "apiVersion":
		h.APIVersion = string(s.text())
	case "kind":
		h.Kind = string(s.text())
	case "columnDefinitions":
		h.Columns = bytes.Clone(value)
	case "metadata":
		for field := range s.members() {
			switch string(field) {
			case "resourceVersion":
				h.ResourceVersion = string(s.text())
			case "selfLink":
				h.SelfLink = string(s.text())
			case "continue":
				h.Continue = string(s.text())
			}
		}
	}
	return s.err
}

func (l *ListReader) itemJSON() (Item, error) {
	raw, err := l.src.value()
	if err != nil {
		return Item{}, err
	}
	if raw[0] != '{' {
		return Item{}, malformed("a list item is not an object")
	}
	item := Item{Raw: raw}
	if l.json.rows {
		item.Meta, err = rowMeta(raw)
		return item, err
	}
	var t Type
	if t, item.Meta, err = headJSON(raw, false); t.Kind != "" && t.APIVersion != "" {
		l.head.Item = t
	}
	return item, err
}
