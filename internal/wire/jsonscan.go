package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
)

// maxDepth is the nesting that encoding/json, and so the apiserver, allows.
const maxDepth = 10000

// skipper finds the end of one JSON value that may arrive in pieces.
type skipper struct {
	at       int // how much of the value has been read
	depth    int
	arrays   uint64 // bit n is set if level n is an array; deeper levels are only counted
	inString bool
}

// skip continues through data, which starts at the value's first byte and only ever grows. It
// returns the value's length, or 0 if it needs more.
func (k *skipper) skip(data []byte) (int, error) {
	if len(data) > 0 && data[0] != '{' && data[0] != '[' && data[0] != '"' {
		return skipScalar(data)
	}
	i := k.at
	for i < len(data) {
		if k.inString {
			var closed bool
			if i, closed = skipString(data, i); !closed {
				break
			}
			k.inString = false
		} else {
			c := data[i]
			i++
			if c == '"' {
				k.inString = true
				continue
			}
			// Braces and brackets differ in one bit.
			if bracket := c &^ 0x20; bracket != '[' && bracket != ']' {
				continue
			}
			if err := k.nest(c); err != nil {
				return 0, err
			}
		}
		if k.depth == 0 {
			return i, nil
		}
	}
	k.at = i
	return 0, nil
}

func (k *skipper) nest(c byte) error {
	switch c {
	case '{':
		k.arrays &^= 1 << k.depth
		k.depth++
	case '[':
		k.arrays |= 1 << k.depth
		k.depth++
	default:
		k.depth--
		if k.depth < 64 && (k.arrays>>k.depth&1 == 1) != (c == ']') {
			return malformed("brackets do not match")
		}
	}
	if k.depth > maxDepth {
		return malformed("nested too deeply")
	}
	return nil
}

// skipString returns the position after the closing quote. If there is none yet it returns where
// to go on, which is past the end of data when that stops inside an escape.
func skipString(data []byte, i int) (next int, closed bool) {
	for ; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i + 1, true
		case '\\':
			i++
		}
	}
	return i, false
}

func skipScalar(data []byte) (int, error) {
	const longest = 1024
	n := bytes.IndexAny(data[:min(len(data), longest)], ",]} \t\r\n")
	switch {
	case n < 0 && len(data) < longest:
		return 0, nil
	case n <= 0 || !json.Valid(data[:n]):
		return 0, malformed("expected a JSON value")
	default:
		return n, nil
	}
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// scanner walks JSON that is all in memory. After the first error its methods return zero values.
type scanner struct {
	data []byte
	at   int
	err  error
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.data)
}

// peek moves to the next token and returns its first byte.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; !isSpace(c) {
			return c
		}
	}
	s.fail(io.ErrUnexpectedEOF)
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.take(c) {
		s.fail(malformed("expected " + string(c)))
	}
}

func (s *scanner) end() {
	if len(bytes.TrimLeft(s.data[s.at:], " \t\r\n")) > 0 {
		s.fail(malformed("bytes after the JSON value"))
	}
}

// value returns the next value's bytes.
func (s *scanner) value() []byte {
	s.peek()
	var k skipper
	n, err := k.skip(s.data[s.at:])
	if err == nil && n == 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		s.fail(err)
		return nil
	}
	s.at += n
	return s.data[s.at-n : s.at]
}

// null consumes the next value if it is null.
func (s *scanner) null() bool {
	s.peek()
	if !bytes.HasPrefix(s.data[s.at:], []byte("null")) {
		return false
	}
	s.at += len("null")
	return true
}

// text returns the content of the next value, which must be a string or null.
func (s *scanner) text() []byte {
	if s.null() {
		return nil
	}
	text, err := unquote(s.value())
	if err != nil {
		s.fail(err)
	}
	return text
}

func unquote(value []byte) ([]byte, error) {
	if len(value) < 2 || value[0] != '"' {
		return nil, malformed("expected a string")
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], nil
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil, malformed("bad escape in a string")
	}
	return []byte(text), nil
}

// members yields the keys of the next value, an object or null, with the scanner at each key's
// value. A value that the loop leaves alone is skipped.
func (s *scanner) members() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if s.null() {
			return
		}
		s.expect('{')
		for first := true; s.err == nil && !s.take('}'); first = false {
			if !first {
				s.expect(',')
			}
			key := s.text()
			s.expect(':')
			s.peek()
			start := s.at
			if s.err != nil || !yield(key) {
				return
			}
			if s.at == start {
				s.value()
			}
		}
	}
}

// find moves into the next value, an object, as far as the value of key.
func (s *scanner) find(key string) bool {
	for k := range s.members() {
		if string(k) == key {
			return true
		}
	}
	return false
}
