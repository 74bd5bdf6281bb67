package cache

import (
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// Each write to an HTTP/2 stream crosses two goroutines, so objects are gathered into large ones.
	writeSize = 256 << 10
	// smallSize spares a short answer the large buffer, which a client that does not read would keep.
	smallSize = limits.SmallAnswer
	// endsSize is more than a list's head and tail take beside its path, or an object's type beside its item.
	endsSize = 1 << 10
)

var (
	writeBuffers = sync.Pool{New: func() any { return new([writeSize]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallSize]byte) }}
)

// An Answer is the response to a get or a list.
type Answer struct {
	// Revision is what the answer shows its reader: the list's, or the object's own.
	Revision consistency.Revision
	Proof    Proof

	collection *Collection
	request    *Request
	objects    []*object
}

// Send writes the response. An error means that the client did not get all of it. If w has a method Hold, that is
// first told how much memory a large answer takes, and may refuse it.
func (a *Answer) Send(w http.ResponseWriter) (err error) {
	size, largest := 0, 0
	for i, o := range a.objects {
		item := a.collection.format.ItemSize(o.item, i == 0)
		size, largest = size+item, max(largest, item)
	}
	// After a failed write a buffer is not put back: the HTTP/2 server may still be reading it.
	if size+endsSize <= smallSize {
		buffer := smallBuffers.Get().(*[smallSize]byte)
		if err = a.write(&output{w: w, buffer: buffer[:0]}, size); err == nil {
			smallBuffers.Put(buffer)
		}
		return err
	}
	room := max(writeSize, largest+endsSize)
	if holder, ok := w.(interface{ Hold(size int) error }); ok {
		if err := holder.Hold(room + 8*cap(a.objects)); err != nil {
			return err
		}
	}
	if room > writeSize {
		return a.write(&output{w: w, buffer: make([]byte, 0, room)}, size)
	}
	buffer := writeBuffers.Get().(*[writeSize]byte)
	if err = a.write(&output{w: w, buffer: buffer[:0]}, size); err == nil {
		writeBuffers.Put(buffer)
	}
	return err
}

// write takes the size of the objects as items of a list.
func (a *Answer) write(out *output, size int) error {
	a.collection.setHeaders(out.w.Header(), a.collection.format.Encoding.ContentType())
	format := a.collection.format
	if a.request.verb == verbGet {
		out.buffer = format.AppendObject(out.buffer, a.objects[0].item)
		if format.Encoding == wire.JSON {
			out.buffer = append(out.buffer, '\n')
		}
		out.begin(len(out.buffer))
		return out.flush()
	}
	head, tail := format.ListEnds(a.request.path, a.Revision.String(), size)
	if a.request.gzip && size > gzipThreshold {
		if pieces := a.collection.compress(a.request, a.objects); pieces != nil {
			return out.gzip(head, pieces, tail)
		}
	}
	out.begin(len(head) + size + len(tail))
	out.write(head)
	for i, o := range a.objects {
		if out.makeRoom(format.ItemSize(o.item, i == 0)); out.err != nil {
			break
		}
		out.buffer = format.AppendItem(out.buffer, o.item, i == 0)
	}
	out.write(tail)
	return out.flush()
}

// setHeaders sets what an apiserver adds to every response about the collection.
func (c *Collection) setHeaders(header http.Header, contentType string) {
	header["Content-Type"] = []string{contentType}
	header["Cache-Control"] = []string{"no-cache, private"}
	for _, warning := range c.warnings {
		header.Add("Warning", warning)
	}
}

// output gathers a body into large writes, and keeps the first error.
type output struct {
	w      http.ResponseWriter
	buffer []byte
	err    error
}

func (o *output) begin(size int) {
	o.w.Header()["Content-Length"] = []string{strconv.Itoa(size)}
}

func (o *output) makeRoom(size int) {
	if len(o.buffer)+size > cap(o.buffer) {
		o.err = o.flush()
	}
}

func (o *output) write(data []byte) {
	for part := range slices.Chunk(data, cap(o.buffer)) {
		o.makeRoom(len(part))
		o.buffer = append(o.buffer, part...)
	}
}

func (o *output) flush() error {
	if o.err == nil && len(o.buffer) > 0 {
		_, o.err = o.w.Write(o.buffer)
	}
	o.buffer = o.buffer[:0]
	return o.err
}
