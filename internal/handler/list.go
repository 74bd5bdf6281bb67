package handler

import (
	"cmp"
	"errors"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// relayList sends a list on, byte for byte, while it reads it.
func (x *exchange) relayList(resp *upstream.Response) error {
	if !resp.Whole {
		if err := x.claim.HoldAnswer(listBytes(), true); err != nil {
			return err
		}
	}
	scan := &listScan{x: x, resp: resp}
	body := &holdback{x: x, resp: resp, before: scan.recordItems, held: resp.Head, unread: resp.Head}
	defer body.free()

	content, err := resp.Inflate(body)
	items := &itemMeter{Reader: content, claim: &x.claim, streaming: !resp.Whole}
	if err == nil {
		scan.list = wire.NewListReader(items, resp.Encoding())
	}
	for ; err == nil; items.pending = 0 {
		_, err = scan.next()
	}
	switch {
	case errors.Is(err, io.EOF) && scan.list != nil:
	case errors.As(err, new(*apierrors.StatusError)):
		return err
	case body.err == nil && (x.observe || errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge)):
		// Some aggregated APIs answer a list with something else.
		x.note(fact{kind: unprotected, reason: unreadableMediaType})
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

// A listScan reads a list item by item, and records what the client is shown.
type listScan struct {
	x    *exchange
	resp *upstream.Response
	list *wire.ListReader

	newest   consistency.Revision // the highest among the items so far
	revision consistency.Revision // the list's own, once it is stated
	stated   bool
	items    int
}

// next returns the next item, or io.EOF after a whole list that may be shown.
func (s *listScan) next() (wire.Item, error) {
	item, err := s.list.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return item, err
	}
	// A built-in list states its revision first, and a custom resource list last.
	if version := s.list.Head().ResourceVersion; !s.stated && version != "" {
		if s.revision, s.stated = consistency.ParseRevision(version); s.stated {
			if err := s.recordRevision(); err != nil {
				return item, err
			}
		}
	}
	if err != nil {
		return item, cmp.Or(s.recordEnd(), io.EOF)
	}
	s.items++
	if revision, ok := consistency.ParseRevision(item.ResourceVersion); ok {
		s.newest = max(s.newest, revision)
		s.x.note(fact{kind: itemListed, object: item.Meta})
	}
	return item, nil
}

func (s *listScan) recordRevision() error {
	x := s.x
	if x.need.Source == consistency.AsAsked {
		return x.record(fact{kind: revisionChosen, revision: s.revision})
	}
	if x.observe {
		x.outcome.Stale = s.revision < x.seen.Floor
	} else if err := x.refuseBelowFloor(s.revision); err != nil {
		return err
	}
	if x.quorum {
		x.note(fact{kind: storageAt, revision: s.revision})
	}
	return x.record(fact{kind: revisionShown, revision: s.revision})
}

// recordItems records the items read so far. Call it before their bytes go out.
func (s *listScan) recordItems() error {
	return s.x.record(fact{kind: itemsShown, revision: s.newest})
}

func (s *listScan) recordEnd() error {
	switch err := s.recordItems(); {
	case err != nil:
		return err
	case !s.stated:
		s.x.note(fact{kind: unprotected, reason: opaqueRevision})
	case s.x.quorum:
		s.x.note(fact{kind: readSettled, revision: s.revision, begun: s.resp.Sent})
	case s.list.Head().Continue == "":
		s.x.observeRead(s.resp.Link, delivery.Listing{Revision: s.revision, Objects: s.items})
	}
	return nil
}

// A holdback gives an answer's body to a listScan, and sends it to the client one chunk behind. So the scan has seen
// whatever the client gets, and the client cannot have a whole list before the scan has accepted its end.
type holdback struct {
	x      *exchange
	resp   *upstream.Response
	before func() error // called before bytes go out

	held   []byte           // read from upstream and not yet sent
	unread []byte           // the end of held that the scan has not had
	chunk  *[chunkSize]byte // the one that held is in, after the head
	err    error            // of either connection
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
	next, _ := chunks.Get().(*[chunkSize]byte)
	n, err := io.ReadAtLeast(h.resp.Body, next[:], 1)
	if err == nil {
		err = h.release()
	}
	if err != nil {
		chunks.Put(next)
		return err
	}
	h.free()
	h.chunk, h.held, h.unread = next, next[:n], next[:n]
	return nil
}

// release sends the held chunk.
func (h *holdback) release() error {
	if err := h.before(); err != nil {
		return err
	}
	if h.x.w.code == 0 {
		h.x.w.start(h.resp.StatusCode, h.resp.Header)
	}
	h.x.claim.BoundAnswer()
	_, h.err = h.x.w.Write(h.held)
	return h.err
}

func (h *holdback) free() {
	if h.chunk != nil && h.err == nil {
		chunks.Put(h.chunk)
	}
}
