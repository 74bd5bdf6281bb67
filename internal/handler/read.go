package handler

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// listPeek is how much of a list is held before any of it is sent on. A list
// that fails within it can still be retried, or answered with a Status.
const listPeek = 128 << 10

// plan decides how fresh the answer to a get, a list or a watch's opening must be.
func (x *exchange) plan() {
	x.seen = x.floor.Read(&x.conn.session, x.arrived)
	x.seen.First = x.seen.First || x.h.Linearizable
	x.need = x.options.plan(x.seen)
	x.outcome.Served, x.outcome.Session = report.Forwarded, x.session
	if x.need.Source == consistency.AsAsked {
		return
	}
	x.quorum = x.options.ResourceVersion == "" && x.kind != kindWatch
	x.outcome.WouldUpgrade = x.observe && !x.quorum
	if x.seen.First && x.kind != kindGet {
		x.admission.FirstRead()
	}
}

// upgrade makes the read a quorum read, if the client did not ask for one.
func (x *exchange) upgrade() {
	if !x.quorum {
		x.quorum, x.outcome.Served = true, report.Upgraded
	}
}

// read serves a get or a list.
func (x *exchange) read() error {
	if x.plan(); x.observe || x.need.Source == consistency.AsAsked {
		req := x.readRequest()
		req.MayWait = x.options.asked > x.seen.Floor && (x.observe || x.storageIsBelowAsked())
		return x.forwardRead(req)
	}
	if x.kind == kindList && !x.quorum {
		defer x.reportSpared()
	}
	if collection, req := x.cached(); collection != nil {
		if answered, err := x.readCached(collection, req); answered {
			return err
		}
		defer collection.Forwarding()()
	}
	if x.options.asked > x.seen.Floor {
		if answered, err := x.refuseTooLarge(); answered {
			return err
		}
	}
	x.upgrade()
	return x.forwardRead(x.readRequest())
}

// forwardRead sends a get or a list upstream, and the answer to the client.
func (x *exchange) forwardRead(req *upstream.Request) error {
	x.meter()
	resp, err := x.fetch(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := x.claim.HoldAnswer(len(resp.Head), true); err != nil {
		return err
	}
	if err := x.recordStatus(resp); err != nil {
		return err
	}
	switch {
	case resp.StatusCode != http.StatusOK:
	case !resp.Readable():
		x.note(fact{kind: unprotected, reason: unreadableMediaType})
	case x.kind == kindList:
		return x.relayList(resp)
	default:
		f := objectFact(resp)
		if err := x.record(f); err != nil {
			return err
		} else if f.kind == objectRead {
			x.observeRead(resp.Link, delivery.Listing{Revision: f.revision, Objects: 1})
		}
	}
	return x.relay(resp)
}

func (x *exchange) readRequest() *upstream.Request {
	req := x.request()
	if x.outcome.Served == report.Upgraded {
		req.URL = upgraded(req.URL, x.resource)
	}
	if req.Stored = x.quorum; x.kind == kindGet {
		req.Peek = wire.MaxObjectSize
		return req
	}
	req.Peek, req.Scout = listPeek, x.scope().RevisionList(x.caller.Credential).URL
	return req
}

// fetch sends a read upstream.
func (x *exchange) fetch(req *upstream.Request) (*upstream.Response, error) {
	if x.kind == kindGet || !x.quorum || x.observe {
		return x.h.Upstreams.Read(x.ctx, req)
	}
	if err := x.awaitLateStorage(); err != nil {
		return nil, err
	}
	return x.listUntilCaughtUp(req, x.fetchList)
}

// fetchList sends a quorum list upstream. One that pawl made more expensive waits its turn.
func (x *exchange) fetchList(req *upstream.Request) (*upstream.Response, error) {
	capped := x.outcome.Served == report.Upgraded && x.resource != leases
	return x.shareList(req, func(ctx context.Context) (*upstream.Response, error) {
		if capped {
			// By the time the answer starts, etcd has done its work.
			release, err := x.h.Lists.Acquire(ctx, x.caller.User, x.scope())
			if err != nil {
				return nil, err
			}
			defer release()
		}
		return x.h.Upstreams.Read(ctx, req)
	})
}

// recordStatus records what an answer's status code teaches. It comes before anything that its body does.
func (x *exchange) recordStatus(resp *upstream.Response) error {
	switch code := resp.StatusCode; {
	case code == http.StatusGone, code == http.StatusGatewayTimeout:
		return x.record(fact{kind: maybeRestored})
	case code == http.StatusNotFound && x.kind == kindGet:
		return x.record(fact{kind: objectAbsent})
	case x.kind != kindWrite && (code == http.StatusOK || code == http.StatusNotFound):
		return x.record(fact{kind: readAnswered})
	}
	return nil
}

// objectFact returns what an answer that is one object teaches: objectRead, or unprotected.
func objectFact(resp *upstream.Response) fact {
	_, meta, err := wire.Inspect(resp.Encoding(), objectOf(resp))
	if err != nil {
		return fact{kind: unprotected, reason: unreadableMediaType}
	}
	if revision, ordered := consistency.ParseRevision(meta.ResourceVersion); ordered {
		return fact{kind: objectRead, object: meta, revision: revision}
	}
	return fact{kind: unprotected, reason: opaqueRevision}
}

// objectOf returns the body of an answer that is one object, or nil if pawl cannot read it.
func objectOf(resp *upstream.Response) []byte {
	if !resp.Whole || !resp.Readable() {
		return nil
	} else if resp.Header.Get("Content-Encoding") == "" {
		return resp.Head
	}
	inflated, err := resp.Inflate(bytes.NewReader(resp.Head))
	if err != nil {
		return nil
	}
	object, err := io.ReadAll(io.LimitReader(inflated, wire.MaxObjectSize))
	if err != nil {
		return nil
	}
	return object
}
