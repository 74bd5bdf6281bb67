package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// listWriteTimeout is how long a client may take over one chunk of a list. The apiserver allows that for all of it.
const listWriteTimeout = time.Minute

// relayList sends a list on, byte for byte, while it reads it.
func (p *Proxy) relayList(x *exchange, r reading, resp *upstream.Response) error {
	scan := &listScan{proxy: p, x: x, r: r, resp: resp}
	body := &holdback{x: x, resp: resp, before: scan.commit, held: resp.Head, unread: resp.Head}
	defer body.free()

	content, err := resp.Inflate(body)
	if err == nil {
		scan.list = wire.NewListReader(content, resp.Encoding())
	}
	for err == nil {
		_, err = scan.next()
	}
	switch {
	case errors.Is(err, io.EOF) && scan.list != nil:
	case errors.As(err, new(*apierrors.StatusError)):
		return err
	case body.err == nil && (x.observe || errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge)):
		// Some aggregated APIs answer a list with something else.
		p.unprotected(x, unreadableMediaType)
		if _, err := io.Copy(io.Discard, body); err != nil {
			return err
		}
	default:
		return wire.Retryable("the list was cut short: " + err.Error())
	}
	if resp.Whole {
		return x.relay(resp)
	}
	return body.release()
}

// A holdback is a reader of an answer's body that also sends it to the client,
// one chunk behind. So the reader has seen whatever the client gets, and the
// client cannot have a whole list before the reader has accepted its end.
type holdback struct {
	x      *exchange
	resp   *upstream.Response
	before func() error // called before bytes go out

	held   []byte // read from upstream and not yet sent
	unread []byte // the end of held that the reader has not had
	spare  [2]*[chunkSize]byte
	err    error // of either connection
}

func (h *holdback) Read(p []byte) (int, error) {
	for len(h.unread) == 0 {
		if h.resp.Whole {
			return 0, io.EOF
		}
		if err := h.advance(); err != nil {
			if !errors.Is(err, io.EOF) {
				h.err = err
			}
			return 0, err
		}
	}
	n := copy(p, h.unread)
	h.unread = h.unread[n:]
	return n, nil
}

// advance reads a chunk and, if there is one, sends the one before.
func (h *holdback) advance() error {
	h.spare[0], h.spare[1] = h.spare[1], h.spare[0]
	if h.spare[0] == nil {
		h.spare[0], _ = chunks.Get().(*[chunkSize]byte)
	}
	n, err := io.ReadAtLeast(h.resp.Body, h.spare[0][:], 1)
	if err != nil {
		h.spare[0], h.spare[1] = h.spare[1], h.spare[0]
		return err
	}
	if err := h.release(); err != nil {
		return err
	}
	h.held, h.unread = h.spare[0][:n], h.spare[0][:n]
	return nil
}

// release sends the held chunk.
func (h *holdback) release() error {
	if err := h.before(); err != nil {
		return err
	}
	if h.x.w.code == 0 {
		h.x.writeHeader(h.resp.StatusCode, h.resp.Header)
	}
	_ = http.NewResponseController(&h.x.w).SetWriteDeadline(time.Now().Add(listWriteTimeout))
	_, h.err = h.x.w.Write(h.held)
	return h.err
}

func (h *holdback) free() {
	for _, chunk := range h.spare {
		// After a failed write the HTTP/2 server may still be reading the chunk.
		if chunk != nil && h.err == nil {
			chunks.Put(chunk)
		}
	}
}
