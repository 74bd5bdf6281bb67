package handler

import (
	"bytes"
	"errors"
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
	// The answer is likely to be the object again, in a buffer that grows by doubling. Afterwards it cannot be refused.
	if err := x.claim.HoldAnswer(2*len(req.Body), true); err != nil {
		return err
	}
	intent := x.intent(req.Body)
	if err := x.mayWrite(intent); err != nil {
		return err
	}
	defer x.visit.Answered()
	election, err := x.elect(intent, req.Body)
	if err != nil {
		return err
	}
	whileLeading, stop, err := x.asLeader(intent)
	if err != nil {
		return err
	}
	expected := x.expectEvents(intent)
	defer func() { expected.close() }()
	req.Peek = wire.MaxObjectSize
	if x.info.Verb == "deletecollection" {
		req.Peek = listPeek
	}
	resp, err := x.h.Upstreams.Write(whileLeading, req)
	if stop(); err != nil {
		x.note(fact{kind: unknownOutcome})
		return err
	}
	// None of this refuses a write, which has happened.
	committed := x.committed(req.Body, resp)
	var taught fact
	if resp.StatusCode != http.StatusUnauthorized {
		_ = x.recordStatus(resp)
		taught = x.writeFact(req.Body, resp, committed)
		x.note(taught)
	}
	_ = x.claim.HoldAnswer(cap(resp.Head), false)
	if committed {
		x.wrote(intent, election, resp.Head)
	}
	if x.visit.Answered(); committed && len(expected) > 0 {
		expected = x.awaitEvents(expected, x.changeOf(req.Body, resp, taught))
	}
	return x.relay(resp)
}

// readBody reads the request's body into req, so that it can be sent again.
func (x *exchange) readBody(req *upstream.Request) error {
	if x.r.ContentLength == 0 {
		return nil
	}
	deadlines := http.NewResponseController(&x.w)
	_ = deadlines.SetReadDeadline(time.Now().Add(limits.Timeout))
	// A body of unstated length is counted as it grows. One more byte than a stated length shows its end.
	size := chunkSize
	if x.r.ContentLength > 0 {
		size = int(min(x.r.ContentLength+1, limits.MaxHeldBody))
	}
	var body []byte
	for ; len(body) < limits.MaxHeldBody; size = min(2*size, limits.MaxHeldBody) {
		if err := x.claim.HoldBody(size - cap(body)); err != nil {
			return err
		}
		var err error
		if body, err = fill(append(make([]byte, 0, size), body...), x.r.Body); errors.Is(err, io.EOF) {
			req.Body = body
			_ = deadlines.SetReadDeadline(time.Time{})
			return nil
		} else if err != nil {
			return apierrors.NewBadRequest("pawl: reading the request's body: " + err.Error())
		}
	}
	req.Stream, req.StreamLength = io.MultiReader(bytes.NewReader(body), x.r.Body), x.r.ContentLength
	return nil
}

// fill reads into a buffer's spare capacity. Unlike io.ReadFull it tells a reader's end from one that was cut short.
func fill(buffer []byte, r io.Reader) (_ []byte, err error) {
	for err == nil && len(buffer) < cap(buffer) {
		var n int
		n, err = r.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
	}
	return buffer, err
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
