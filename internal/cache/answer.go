package cache

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// Each write to an HTTP/2 stream crosses two goroutines, so objects are gathered into large ones.
	writeSize = 256 << 10
	// writeTimeout is the apiserver's own limit. It keeps a stalled reader from pinning a snapshot.
	writeTimeout = time.Minute
)

var writeBuffers = sync.Pool{New: func() any { return new([writeSize]byte) }}

// An Answer is the response to a get or a list.
type Answer struct {
	// Revision is what the answer shows its reader: the list's, or the object's own.
	Revision consistency.Revision
	Proof    Proof

	collection *Collection
	request    *Request
	objects    []*object
}

// Send writes the response. An error means that the client did not get all of it.
func (a *Answer) Send(w http.ResponseWriter) error {
	a.collection.setHeaders(w.Header(), a.collection.format.Encoding.ContentType())
	buffer := writeBuffers.Get().(*[writeSize]byte)
	err := a.write(&output{w: w, buffer: buffer[:0]})
	// After a failed write the HTTP/2 server may still be reading the buffer.
	if err == nil {
		writeBuffers.Put(buffer)
	}
	return err
}

func (a *Answer) write(out *output) error {
	format := a.collection.format
	if a.request.verb == verbGet {
		out.buffer = format.AppendObject(out.buffer, a.objects[0].item)
		if format.Encoding == wire.JSON {
			out.buffer = append(out.buffer, '\n')
		}
		out.begin(len(out.buffer))
		return out.flush()
	}
	size := itemsSize(format, a.objects, true)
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

// itemsSize returns the bytes that objects take in a list, at its start or further on.
func itemsSize(format wire.Format, objects []*object, first bool) (size int) {
	for i, o := range objects {
		size += format.ItemSize(o.item, first && i == 0)
	}
	return size
}

// output gathers a body into large writes, and keeps the first error.
type output struct {
	w      http.ResponseWriter
	buffer []byte
	err    error
}

func (o *output) begin(size int) {
	o.w.Header()["Content-Length"] = []string{strconv.Itoa(size)}
	if size > writeSize {
		_ = http.NewResponseController(o.w).SetWriteDeadline(time.Now().Add(writeTimeout)) // without one, the write only lasts longer
	}
}

func (o *output) makeRoom(size int) {
	if len(o.buffer)+size > cap(o.buffer) {
		o.err = o.flush()
	}
}

func (o *output) write(data []byte) {
	o.makeRoom(len(data))
	o.buffer = append(o.buffer, data...)
}

func (o *output) flush() error {
	if o.err == nil && len(o.buffer) > 0 {
		_, o.err = o.w.Write(o.buffer)
	}
	o.buffer = o.buffer[:0]
	return o.err
}
