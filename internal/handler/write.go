package handler

import (
	"bytes"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// write forwards a write, and records its outcome before the client can act on it.
func (x *exchange) write() error {
	req := x.request()
	if err := x.readBody(req); err != nil {
		return err
	}
	intent := x.intent(req.Body)
	if err := x.mayWrite(intent); err != nil {
		return err
	}
	req.Peek = wire.MaxObjectSize
	if x.info.Verb == "deletecollection" {
		req.Peek = listPeek
	}
	resp, err := x.h.Upstreams.Write(x.ctx, req)
	if err != nil {
		x.note(fact{kind: unknownOutcome})
		return err
	}
	// None of this refuses a write, which has happened.
	committed := x.committed(req.Body, resp)
	if resp.StatusCode != http.StatusUnauthorized {
		_ = x.recordStatus(resp)
		x.note(x.writeFact(req.Body, resp, committed))
	}
	if committed {
		x.wrote(intent, resp.Head)
	}
	_ = x.claim.HoldAnswer(len(resp.Head), false)
	return x.relay(resp)
}

// readBody reads the request's body into req, so that it can be sent again.
func (x *exchange) readBody(req *upstream.Request) error {
	if x.r.ContentLength == 0 {
		return nil
	}
	deadlines := http.NewResponseController(&x.w)
	_ = deadlines.SetReadDeadline(time.Now().Add(limits.Timeout))
	var body bytes.Buffer
	body.Grow(int(min(max(x.r.ContentLength, 0), chunkSize)) + bytes.MinRead)
	n, err := body.ReadFrom(io.LimitReader(x.r.Body, limits.MaxHeldBody))
	if err != nil {
		return apierrors.NewBadRequest("pawl: reading the request's body: " + err.Error())
	}
	if n == limits.MaxHeldBody {
		req.Stream, req.StreamLength = io.MultiReader(&body, x.r.Body), x.r.ContentLength
		return nil
	}
	req.Body = body.Bytes()
	_ = deadlines.SetReadDeadline(time.Time{})
	return nil
}

// writeFact returns what the answer to a write teaches. Only some can be trusted to give the write's revision.
func (x *exchange) writeFact(body []byte, resp *upstream.Response, committed bool) fact {
	unknown := fact{kind: unknownOutcome}
	switch {
	case !committed:
		return unknown
	case x.info.Verb == "delete" && x.info.Subresource == "", x.evicts():
		return fact{kind: objectDeleted}
	case x.r.Method == http.MethodDelete, !objectSubresources.Has(x.info.Subresource), x.resource == bindings:
		return unknown
	}
	f := objectFact(resp)
	// The update that removes the last finalizer deletes the object, and answers with its old revision.
	if f.kind != objectRead || f.object.Deleting {
		return unknown
	}
	// Storage gives a new object a new revision. An API that stores nothing echoes the client's.
	if version := f.object.ResourceVersion; x.r.Method == http.MethodPost {
		_, sent, err := wire.Inspect(wire.EncodingOf(x.r.Header.Get("Content-Type")), body)
		if sent.ResourceVersion == version || err != nil && bytes.Contains(body, []byte(version)) {
			return unknown
		}
	}
	f.kind = objectWritten
	return f
}
