package wire

import (
	"errors"
	"io"
	"sync"
)

const (
	idleBufferSize = 512
	busyBufferSize = 64 << 10
)

var busyBuffers = sync.Pool{New: func() any { return new([busyBufferSize]byte) }}

// source buffers a stream so that one whole message at a time lies in contiguous memory.
type source struct {
	r        io.Reader
	buf      []byte
	from, to int    // buf[from:to] is unread
	idle     []byte // if not nil, the buffer to wait with when nothing is unread
	consumed int
	err      error
}

func (s *source) unread() []byte { return s.buf[s.from:s.to] }

// take consumes n unread bytes. They stay valid until the next fill.
func (s *source) take(n int) []byte {
	s.from += n
	s.consumed += n
	return s.buf[s.from-n : s.from : s.from]
}

// fill reads once, for at least one more byte.
func (s *source) fill() error {
	if s.err != nil {
		return s.err
	}
	if s.to-s.from > MaxObjectSize {
		return ErrTooLarge
	}
	s.makeRoom()
	for range 100 {
		var n int
		n, s.err = s.r.Read(s.buf[s.to:])
		if s.to += n; n > 0 {
			return nil
		}
		if s.err != nil {
			return s.err
		}
	}
	return io.ErrNoProgress
}

func (s *source) makeRoom() {
	switch size := s.to - s.from; {
	case size == 0 && s.idle != nil:
		s.moveTo(s.idle)
	case s.to < len(s.buf):
	case len(s.buf) < busyBufferSize:
		s.moveTo(busyBuffers.Get().(*[busyBufferSize]byte)[:])
	case size > len(s.buf)/2:
		s.moveTo(make([]byte, min(2*len(s.buf), MaxObjectSize+busyBufferSize)))
	default:
		s.from, s.to = 0, copy(s.buf, s.unread())
	}
}

func (s *source) moveTo(buf []byte) {
	old := s.buf
	s.buf, s.from, s.to = buf, 0, copy(buf, s.unread())
	if len(old) == busyBufferSize {
		busyBuffers.Put((*[busyBufferSize]byte)(old))
	}
}

// cut turns the end of the stream into an error, for places where more must follow.
func cut(err error) error {
	if err == io.EOF { //nolint:errorlint // A reader's end is io.EOF itself.
		return io.ErrUnexpectedEOF
	}
	return err
}

// more waits for an unread byte. It returns io.EOF at the end of the stream.
func (s *source) more() error {
	if s.from < s.to {
		return nil
	}
	return s.fill()
}

// next consumes exactly n bytes.
func (s *source) next(n uint64) ([]byte, error) {
	if n > MaxObjectSize {
		return nil, ErrTooLarge
	}
	for s.to-s.from < int(n) {
		if err := s.fill(); err != nil {
			return nil, cut(err)
		}
	}
	return s.take(int(n)), nil
}

// ReadByte lets encoding/binary read varints.
func (s *source) ReadByte() (byte, error) {
	if err := s.more(); err != nil {
		return 0, cut(err)
	}
	return s.take(1)[0], nil
}

// peek moves to the next JSON token and returns its first byte, or io.EOF.
func (s *source) peek() (byte, error) {
	for {
		if err := s.more(); err != nil {
			return 0, err
		}
		if c := s.buf[s.from]; !isSpace(c) {
			return c, nil
		}
		s.take(1)
	}
}

// accept consumes the next JSON token if it is c.
func (s *source) accept(c byte) (bool, error) {
	next, err := s.peek()
	if err != nil || next != c {
		return false, cut(err)
	}
	s.take(1)
	return true, nil
}

func (s *source) expect(c byte) error {
	ok, err := s.accept(c)
	if err == nil && !ok {
		return malformed("expected " + string(c))
	}
	return err
}

// value consumes one JSON value, as soon as its last byte has arrived.
func (s *source) value() ([]byte, error) {
	if _, err := s.peek(); err != nil {
		return nil, cut(err)
	}
	var k skipper
	for {
		n, err := k.skip(s.unread())
		if n > 0 {
			return s.take(n), nil
		}
		if err == nil {
			err = s.fill()
		}
		if err != nil {
			return nil, cut(err)
		}
	}
}

// end returns io.EOF if only white space is left.
func (s *source) end() error {
	_, err := s.peek()
	if err == nil {
		return malformed("bytes after the JSON value")
	}
	if errors.Is(err, io.EOF) {
		s.moveTo(nil)
	}
	return err
}
