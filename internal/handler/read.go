package handler

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/storage"

	"github.com/pawl-proxy/pawl/consistency"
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
		return x.forwardRead()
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
	return x.forwardRead()
}

// refuseTooLarge answers a read of a revision that storage has not reached, which a quorum read would not honour.
func (x *exchange) refuseTooLarge() (answered bool, err error) {
	if stored, known := x.storedRevision(); known && stored >= x.options.asked {
		return false, nil
	}
	// The apiserver waits for the revision, and words the refusal. Any other answer is its watch cache's, which
	// may hold a lost history. The guard does not keep a get from such an apiserver, so that answer is dropped.
	resp, err := x.h.Upstreams.Read(x.ctx, x.readRequest())
	if err != nil {
		return true, err
	}
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		_ = x.recordStatus(resp) // A refusal shows nothing to confirm.
		return true, x.relay(resp)
	}
	_ = resp.Body.Close()
	if stored, known := x.storedRevision(); known && stored < x.options.asked {
		return true, x.tooLarge(stored)
	}
	return false, nil
}

// tooLarge is the apiserver's error for a revision that storage has not reached.
func (x *exchange) tooLarge(stored consistency.Revision) error {
	return storage.NewTooLargeResourceVersionError(uint64(x.options.asked), uint64(stored), 1)
}

// storedRevision asks storage for its revision. That takes the right to list.
func (x *exchange) storedRevision() (_ consistency.Revision, known bool) {
	req := x.scope().RevisionList(x.caller.Credential)
	req.Vet = x.admission.Vet
	resp, err := x.h.Upstreams.Read(x.ctx, req)
	if err != nil {
		return 0, false
	}
	defer resp.Body.Close()
	stored, err := resp.ListRevision()
	return stored, err == nil
}

// forwardRead sends a get or a list upstream, and the answer to the client.
func (x *exchange) forwardRead() error {
	resp, err := x.fetch(x.readRequest())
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
		if err := x.record(objectFact(resp)); err != nil {
			return err
		}
	}
	return x.relay(resp)
}

func (x *exchange) readRequest() *upstream.Request {
	req := x.request()
	if x.outcome.Served == report.Upgraded {
		req.URL = upgraded(req.URL)
	}
	if x.kind == kindGet {
		req.Peek = wire.MaxObjectSize
		return req
	}
	req.Peek, req.Scout = listPeek, x.scope().RevisionList(x.caller.Credential).URL
	if x.quorum && !x.observe {
		req.Accept = func(resp *upstream.Response) error {
			if revision, err := resp.ListRevision(); err == nil {
				return x.refuseBelowFloor(revision)
			}
			return nil
		}
	}
	return req
}

// fetch sends a read upstream. A list that pawl made more expensive waits its turn.
func (x *exchange) fetch(req *upstream.Request) (*upstream.Response, error) {
	if x.kind == kindGet || !x.quorum || x.observe {
		return x.h.Upstreams.Read(x.ctx, req)
	}
	capped := x.outcome.Served == report.Upgraded && x.resource != leases
	return x.shareList(req, func(ctx context.Context) (*upstream.Response, error) {
		if capped {
			// By the time the answer starts, etcd has done its work.
			release, err := x.h.Lists.Acquire(ctx, req.Resource)
			if err != nil {
				return nil, err
			}
			defer release()
		}
		return x.h.Upstreams.Read(ctx, req)
	})
}

// refuseBelowFloor refuses a quorum list that is below the floor. Healthy storage cannot give one.
func (x *exchange) refuseBelowFloor(revision consistency.Revision) error {
	if revision >= x.seen.Floor || !x.admission.WentBack(x.ctx, revision) {
		return nil
	}
	return wire.Retryable(fmt.Sprintf("storage answered at revision %d, below %d, which this client has already seen", revision, x.seen.Floor))
}

// recordStatus records what an answer's status code teaches. It comes before anything that its body does.
func (x *exchange) recordStatus(resp *upstream.Response) error {
	switch code := resp.StatusCode; {
	case code == http.StatusGone, code == http.StatusGatewayTimeout,
		code == http.StatusInternalServerError && bytes.Contains(resp.Head, []byte("etcdserver")):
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
	unreadable := fact{kind: unprotected, reason: unreadableMediaType}
	if !resp.Whole || !resp.Readable() {
		return unreadable
	}
	object := resp.Head
	if resp.Header.Get("Content-Encoding") != "" {
		inflated, err := resp.Inflate(bytes.NewReader(object))
		if err != nil {
			return unreadable
		}
		if object, err = io.ReadAll(io.LimitReader(inflated, wire.MaxObjectSize)); err != nil {
			return unreadable
		}
	}
	_, meta, err := wire.Inspect(resp.Encoding(), object)
	if err != nil {
		return unreadable
	}
	if revision, ordered := consistency.ParseRevision(meta.ResourceVersion); ordered {
		return fact{kind: objectRead, object: meta, revision: revision}
	}
	return fact{kind: unprotected, reason: opaqueRevision}
}
