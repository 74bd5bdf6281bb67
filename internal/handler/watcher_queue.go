package handler

import (
	"slices"
	"sync"

	"github.com/pawl-proxy/pawl/internal/limits"
)

const (
	// smallChunkSize fits most events. Thousands of watchers may each be writing one at the same moment.
	smallChunkSize = 8 << 10
	// frameBytes is more than an event's frame adds to its object.
	frameBytes = 64
)

var smallChunks = sync.Pool{New: func() any { return new([smallChunkSize]byte) }}

// An eventQueue holds a watcher's events until they are written. It borrows its memory, so that an idle watcher has none.
type eventQueue struct {
	bytes []byte
	small *[smallChunkSize]byte
	chunk *[chunkSize]byte
}

// makeRoom makes room for an object, unless it is large and its client is past the limit.
func (q *eventQueue) makeRoom(claim *limits.Claim, object []byte) error {
	switch size := len(q.bytes) + len(object) + frameBytes; {
	case size <= cap(q.bytes):
	case size <= smallChunkSize:
		q.small, _ = smallChunks.Get().(*[smallChunkSize]byte)
		q.bytes = q.small[:0]
	case size <= chunkSize:
		q.chunk, _ = chunks.Get().(*[chunkSize]byte)
		q.bytes = append(q.chunk[:0], q.bytes...)
	default:
		// The object is also where it was read to, in a buffer of up to twice its size.
		if err := claim.HoldAnswer(3*size, true); err != nil {
			return err
		}
		q.bytes = slices.Grow(q.bytes, size-len(q.bytes))
	}
	return nil
}

// empty gives the memory back, unless a write of it failed: the HTTP/2 server may then still be reading it.
func (q *eventQueue) empty(written bool) {
	if written && q.small != nil {
		smallChunks.Put(q.small)
	}
	if written && q.chunk != nil {
		chunks.Put(q.chunk)
	}
	*q = eventQueue{}
}
